"""What the pictures say: natural words, and the prices, dates, codes and addresses that no word list has."""

import random
import string
from pathlib import Path

from tfkit.read_text.alphabet import LATIN, TYPOGRAPHIC, UNREADABLE

_ANY = LATIN.replace(" ", "").replace(UNREADABLE, "") + "".join(TYPOGRAPHIC)
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_UNITS = [
    "%", "%", "kg", "g", "ml", "mg", "mm", "cm", "km", "°C", "°F", "°", "x", "GB", "MB", "am", "pm", "th", "st", "nd",
    "s", "p", "m²", "µm", "½", '"', "'s", "+", "¢",
]  # fmt: skip
_DOMAINS = ["com", "com", "com", "org", "net", "co.uk", "de", "fr", "io", "edu", "gov", "eu"]
_SUFFIXES = ["txt", "pdf", "jpg", "py", "html", "csv", "png", "docx", "json"]
_ENDINGS = [*"....,,,,:::;!!??)*", "...", "'s", "’s", "®", "™", ".)", "),", '."', "/", "-", "'"]
_PAIRS = ["()", "()", "()", '""', "“”", "[]", "''", "‘’", "«»", "<>", "{}", "**", "¿?", "¡!"]
_JOINTS = [*list("----//_.&:=+"), "", ""]
_LONE = [*"&&&---––—::/|+=*#@•©$€£%><×§", "->", "--", "**"]


class Texts:
    """Draws from the word lists of a folder: a file per language, commonest word first."""

    def __init__(self, folder: Path) -> None:
        lists = {path.stem: path.read_text(encoding="utf-8").split() for path in sorted(folder.glob("*.txt"))}
        self.foreign = lists.pop("foreign", [])
        self.languages = sorted(lists.values(), key=len, reverse=True)

    def natural(self, rng: random.Random) -> str:
        words = self.languages[0] if rng.random() < 0.78 else rng.choice(self.languages)
        # Ranks spread evenly in their logarithm give running text; the rest is for rare words and names.
        rank = len(words) ** rng.random() - 1 if rng.random() < 0.3 else len(words) * rng.random() ** 2
        return words[int(rank)]

    def cased(self, rng: random.Random, capitals: float) -> str:
        word, pick = self.natural(rng), rng.random()
        return word.upper() if pick < capitals else word.capitalize() if rng.random() < 0.45 else word

    def token(self, rng: random.Random, capitals: float = 0.35) -> str:
        """Something with no space in it."""
        pick = rng.random()
        if pick < 0.70:
            text = self.cased(rng, capitals)
        elif pick < 0.83:
            text = figure(rng)
        elif pick < 0.89:
            text = code(rng)
        elif pick < 0.925:
            text = self.cased(rng, capitals) + rng.choice(_JOINTS) + self.cased(rng, capitals)
        elif pick < 0.945:
            text = self.address(rng)
        elif pick < 0.96:
            return rng.choice(_LONE)
        elif pick < 0.972:
            return "".join(letter + "." for letter in rng.choices(string.ascii_uppercase, k=rng.randint(1, 3)))
        else:
            return "".join(rng.choices(_ANY if rng.random() < 0.6 else string.ascii_letters, k=rng.randint(1, 10)))
        pick = rng.random()
        if pick < 0.13:
            return text + rng.choice(_ENDINGS)
        if pick < 0.17:
            opening, closing = tuple(rng.choice(_PAIRS))
            return opening + text + (closing if rng.random() < 0.6 else "")
        return text

    def running(self, rng: random.Random, capitals: float) -> str:
        """A token of running text, which is mostly short words, and where an address is a long one."""
        pick = rng.random()
        if pick < 0.1:
            return rng.choice("aaaaIIIIAA1à&y")
        if pick < 0.5:
            word = self.languages[0][int(min(200, len(self.languages[0])) ** rng.random() - 1)]
            return word.upper() if rng.random() < capitals else word
        if pick < 0.56:
            tail = (rng.choice("///-._") + self.natural(rng) for _ in range(rng.randint(0, 3)))
            return self.address(rng) + "".join(tail)
        return self.token(rng, capitals)

    def address(self, rng: random.Random) -> str:
        a, b, c = (self.natural(rng) for _ in range(3))
        host = f"{a}{rng.choice(['', '', b, '-' + b])}.{rng.choice(_DOMAINS)}"
        text = rng.choice(
            [
                host,
                f"www.{host}",
                f"{rng.choice(['https', 'http'])}://{rng.choice(['', 'www.'])}{host}/{rng.choice(['', c])}",
                f"{c}{rng.choice(['', '.' + b, str(rng.randrange(100))])}@{host}",
                f"{rng.choice(['', '~', '.'])}/{a}/{b}_{c}.{rng.choice(_SUFFIXES)}",
                f"/{a}?{b}={code(rng)}&{c[:2]}={rng.randrange(99)}",
                f"C:\\{a.capitalize()}\\{b}",
                f"{a}.{b}({c})",
                rng.choice("#@") + a + b.capitalize(),
            ]
        )
        return text.upper() if rng.random() < 0.1 else text


def digits(rng: random.Random, count: int) -> str:
    """Real numbers are rich in zeros and runs, which a decoder must learn to count."""
    pool = rng.choice([string.digits, string.digits, "0000001123456789", "000" + rng.choice(string.digits)])
    return "".join(rng.choices(pool, k=count))


def figure(rng: random.Random) -> str:
    amount, kind = 10 ** rng.uniform(-0.5, rng.choice([2, 3, 7])), rng.randrange(10)
    day, month, year = rng.randint(1, 31), rng.randint(1, 12), rng.randint(1950, 2040)
    if kind < 3:
        text = rng.choice([f"{amount:,.2f}", f"{amount:.2f}", f"{amount:,.0f}", f"{amount:.0f}.00", f"{amount:.1f}"])
        if rng.random() < 0.15:
            text = text.translate(str.maketrans(",.", ".,"))
        return rng.choice(["{}", "{}", "{}", "${}", "${}", "£{}", "€{}", "{}€", "-{}", "¥{}", "{}%", "±{}"]).format(
            text
        )
    if kind < 5:
        return rng.choice([str(int(amount)), str(year), digits(rng, rng.randint(1, 14))])
    if kind == 5:
        return str(int(amount) % 1000) + rng.choice(_UNITS)
    if kind == 6:
        parts = rng.choice(
            [
                (f"{day:02}", f"{month:02}", year),
                (month, day, f"{year % 100:02}"),
                (year, f"{month:02}", f"{day:02}"),
                (day, _MONTHS[month - 1], year),
            ]
        )
        return rng.choice("///--.").join(map(str, parts))
    if kind == 7:
        return ":".join([str(rng.randrange(24)), *(f"{rng.randrange(60):02}" for _ in range(rng.randint(1, 2)))])
    groups = [digits(rng, rng.randint(1, 5)) for _ in range(rng.randint(1, 4))]
    return rng.choice(["", "", "", "#", "+", "No."]) + rng.choice("---./").join(groups)


def code(rng: random.Random) -> str:
    upper = string.ascii_uppercase
    pools = [upper, upper, string.digits, upper + string.digits * 2, "0123456789abcdef", string.ascii_lowercase]
    groups = ["".join(rng.choices(rng.choice(pools), k=rng.randint(1, 6))) for _ in range(rng.randint(1, 3))]
    return rng.choice(["", "", "-", "-", "/", "_"]).join(groups)
