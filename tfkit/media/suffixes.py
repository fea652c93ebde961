"""What a search of a folder looks for. A file that is named outright may have any suffix."""

IMAGES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp",
    ".gif", ".jp2", ".pbm", ".pgm", ".ppm",
)  # fmt: skip
PAGES = (*IMAGES, ".pdf")
RECORDINGS = (
    ".wav", ".mp3", ".m4a", ".m4b", ".aac", ".flac", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".amr", ".au",
    ".caf", ".wma", ".w64", ".wv", ".ape", ".ac3", ".mp2", ".mka", ".weba", ".sph", ".dss", ".3ga", ".mp4", ".m4v",
    ".mov", ".mkv", ".webm", ".avi", ".3gp", ".3g2", ".wmv", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".ogv",
    ".mxf",
)  # fmt: skip
