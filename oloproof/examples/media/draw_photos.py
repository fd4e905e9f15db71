"""Draws the files in data/: landscapes, portraits, and landscapes stored on their side."""

import json
import random
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw

DATA = Path(__file__).parent / "data"
SHAPES = ["landscape"] * 7 + ["portrait"] * 3 + ["sideways"] * 2


def draw(seed, width, height):
    """A sky, a sun and three ranges of hills."""
    draws = random.Random(seed)
    photo = Image.new("RGB", (width, height), tuple(draws.randint(140, 230) for _ in "rgb"))
    pen = ImageDraw.Draw(photo)
    pen.circle((draws.randrange(width), draws.randrange(height // 3)), 40, "lightyellow")
    for rank in range(3):
        top = height * (rank + 1) // 5
        ridge = [(x, top + draws.randrange(height // 3)) for x in range(0, width + 1, width // 5)]
        shade = tuple(draws.randint(100, 150) - 45 * rank for _ in "rgb")
        pen.polygon([(0, height), *ridge, (width, height)], shade)
    return photo


def main():
    DATA.mkdir(exist_ok=True)
    rows = []
    for number, shape in enumerate(SHAPES, 1):
        name, exif = f"{shape}-{number:02}", Image.Exif()
        photo = draw(number, 300, 400) if shape == "portrait" else draw(number, 400, 300)
        if shape == "sideways":
            photo, exif[ExifTags.Base.Orientation] = photo.rotate(90, expand=True), 6
        photo.save(DATA / f"{name}.jpg", quality=60, optimize=True, exif=exif)
        path = {"photo": f"data/{name}.jpg"}
        rows.append(json.dumps({"id": name, "input": path, "expected": path}) + "\n")
    (DATA / "photos.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
