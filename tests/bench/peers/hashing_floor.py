"""Hash every JPEG on all cores, and check nothing."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagehash
from PIL import Image


def perceptual_hash(path):
    with Image.open(path) as image:
        image.draft("L", (64, 64))
        return imagehash.phash(image)


with ThreadPoolExecutor(os.cpu_count()) as pool:
    print(len(list(pool.map(perceptual_hash, Path().glob("*.jpg")))))
