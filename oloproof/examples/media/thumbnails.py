"""Two versions of a thumbnailer. Each writes to a folder of its own."""

from pathlib import Path

from PIL import Image, ImageOps

from oloproof import current_case, media_file, system

SIDE = 256


@system(name="thumbnailer", version="broken", records=("media/v1",))
def broken(case):
    """Fits only the width, and forgets that a camera may store a photo on its side."""
    photo = Image.open(case["photo"])
    return save(photo.resize((SIDE, photo.height * SIDE // photo.width)), case, "broken")


@system(name="thumbnailer", version="fixed", records=("media/v1",))
def fixed(case):
    photo = ImageOps.exif_transpose(Image.open(case["photo"]))
    return save(ImageOps.contain(photo, (SIDE, SIDE)), case, "fixed")


def save(thumbnail, case, version):
    path = Path("out", version, f"{current_case().id}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    thumbnail.save(path, quality=85)
    current_case().media([media_file(case["photo"], role="input"), media_file(path)])
    return {"width": thumbnail.width, "height": thumbnail.height}
