"""Seeded pictures of text, with their labels: single words for the reader, pages for the finder."""
