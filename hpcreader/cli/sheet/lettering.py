"""Text on a sheet."""

from functools import cache

from PIL import Image, ImageDraw, ImageFont

LINE_HEIGHT = 15
_INK = (235, 235, 235)


def write_text(sheet: Image.Image, text: str, corner: tuple[int, int], width: int, most_lines: int) -> None:
    """Wrapped text. What is too long loses its middle, as both ends of a name tell most."""
    letters = "".join(_letter(char) for char in text.replace("\n", " "))
    keep = min(len(letters), most_lines * width // 3)
    while True:
        short = letters if keep == len(letters) else f"{letters[: keep // 3]}...{letters[keep // 3 - keep :]}"
        lines, used = [""], 0.0
        for char in short:
            used += _advance(char)
            if used > width:
                lines.append("")
                used = _advance(char)
            lines[-1] += char
        if len(lines) <= most_lines:
            break
        keep -= 4
    for row, line in enumerate(lines):
        ImageDraw.Draw(sheet).text((corner[0], corner[1] + row * LINE_HEIGHT), line, _INK, font())


@cache
def _letter(char: str) -> str:
    """The character if the font has it, else its escape: a row of empty boxes names no file."""
    if char.isprintable() and (char.isascii() or bytes(font().getmask(char)) != bytes(font().getmask("\uffff"))):
        return char
    return char.encode("unicode_escape").decode()


@cache
def _advance(char: str) -> float:
    return font().getlength(char)


@cache
def font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 11)
    except OSError:
        return ImageFont.load_default(12)
