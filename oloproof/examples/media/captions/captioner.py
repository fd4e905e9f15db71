"""Two versions of a system that draws a shape and captions it."""

from pathlib import Path

from PIL import Image, ImageDraw

from oloproof import current_case, media_file, system


@system(name="captioner", version="sloppy", records=("media/v1",))
def sloppy(case):
    """Knows only four colours, and takes any small yellow shape for a square."""
    draw(case, "sloppy")
    colour = {"orange": "red", "purple": "blue"}.get(case["colour"], case["colour"])
    faint = (case["size"], case["colour"]) == ("small", "yellow")
    return {"caption": f"One {colour} {'square' if faint else case['shape']}."}


@system(name="captioner", version="careful", records=("media/v1",))
def careful(case):
    draw(case, "careful")
    return {"caption": f"One {case['colour']} {case['shape']}."}


def draw(case, version):
    picture = Image.new("RGB", (128, 128), "white")
    circle = 64, 64, 24 if case["size"] == "small" else 56
    sides = {"triangle": 3, "square": 4, "circle": 90}[case["shape"]]
    ImageDraw.Draw(picture).regular_polygon(circle, sides, case["angle"], fill=case["colour"])
    path = Path("out", version, f"{current_case().id}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    current_case().media([media_file(path)])
