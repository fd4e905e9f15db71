"""`image_matches_reference` and `video_matches_reference`."""

import random

import imagehash
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from tests.media.suites import attempts, failing, matches, passing, recording, said, verdicts
from tests.support import media
from tests.support.media import audio_bytes, encoded, image_bytes, scene, transcoded, video_bytes


def against(project, reference, files, kind="image", **settings):
    project.write("reference", reference)
    return verdicts(project, files, matches(kind, reference_file="reference", **settings))


def test_resized_and_recompressed_copies_match_and_other_scenes_do_not(project):
    draws, files, expected = random.Random(7), {}, {}
    for seed in range(24):
        project.write(f"{seed}.png", image_bytes(seed))
        name, width = media.IMAGE_FORMATS[seed % 4], draws.randrange(64, 900)
        size, quality = (width, width * 3 // 4), draws.randrange(30, 95)
        files[f"copy-{seed}.{name}"] = image_bytes(seed, name, size, quality=quality)
        files[f"other-{seed}.{name}"] = image_bytes(seed + 100, name, quality=quality)
        expected |= {
            f"{role}-{seed}.{name}": {"image": f"{seed}.png"} for role in ("copy", "other")
        }
    found = verdicts(project, files, matches(reference_field="image"), expected=expected)
    assert passing(found) == {name for name in files if name.startswith("copy")}
    assert failing(found) == {name for name in files if name.startswith("other")}
    bits = imagehash.phash(scene(0)) - imagehash.phash(scene(100))
    assert int(found["other-0.png"].split()[3]) == pytest.approx(bits, abs=2)
    assert found["other-0.png"].endswith("bits from the reference, above max_distance 8")


def test_blanks_corrupt_files_and_other_kinds_do_not_match(project):
    files = {
        "white.png": encoded(Image.new("RGB", (320, 240), "white")),
        "clear.png": encoded(Image.new("RGBA", (320, 240))),
        "cut.png": image_bytes()[:-900],
        "empty.png": b"",
        "sound.wav": audio_bytes(),
    }
    found = against(project, image_bytes(), files, max_distance=63)
    assert failing(found) == set(files)
    assert found["white.png"] == "the output is blank, and the reference is not"
    assert found["sound.wav"] == "no output image was recorded"


def test_a_blank_matches_only_a_blank_of_its_own_colour(project):
    colours = {"same": (200, 0, 0), "as-bright": (0, 102, 0), "black": (0, 0, 0)}
    files = {f"{n}.jpg": encoded(Image.new("RGB", (50, 50), c), "jpeg") for n, c in colours.items()}
    files["scene.png"] = image_bytes()
    found = against(project, encoded(Image.new("RGB", (99, 99), colours["same"])), files)
    assert (passing(found), len(failing(found))) == ({"same.jpg"}, 3)


def test_an_image_is_hashed_as_a_viewer_shows_it(project):
    upright = scene()
    ImageDraw.Draw(upright).rectangle((0, 0, 150, 130), "white")
    grey = np.asarray(upright.convert("L"))
    hidden = upright.convert("RGBA")
    ImageDraw.Draw(hidden).rectangle((0, 0, 150, 130), (0, 0, 0, 0))
    files = {
        "grey.png": encoded(upright.convert("L")),
        "sixteen-bits.png": encoded(Image.fromarray(grey.astype(np.uint16) * 257)),
        "float.tiff": encoded(Image.fromarray((grey / 255).astype(np.float32)), "tiff"),
        "cmyk.jpg": encoded(upright.convert("CMYK"), "jpeg"),
        "palette.png": encoded(upright.quantize(64)),
        "grey-clear.png": encoded(hidden.convert("LA")),
        **{f"clear.{name}": encoded(hidden, name) for name in ("png", "webp", "gif")},
    }
    stored = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 6: "ROTATE_90", 8: "ROTATE_270"}
    for orientation, turn in stored.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        for name in ("jpeg", "png", "webp", "tiff"):
            turned = upright.transpose(Image.Transpose[turn])
            files[f"{orientation}.{name}"] = encoded(turned, name, exif=exif)
    unmarked = {"unmarked.png": encoded(upright.rotate(180))}
    assert passing(against(project, encoded(upright), files | unmarked)) == set(files)


def test_a_colour_profile_is_applied(project):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    crossed = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = Image.merge("RGB", scene().split()[::-1])
    files = {"tagged.png": encoded(swapped, icc_profile=crossed), "untagged.png": encoded(swapped)}
    assert passing(against(project, image_bytes(), files, max_colour_distance=8)) == {"tagged.png"}


def test_two_animations_must_agree_past_their_first_frame(project):
    def animation(format, seeds, duration):
        first, *rest = map(scene, seeds)
        return encoded(first, format, save_all=True, append_images=rest, duration=duration)

    files = {
        "copy.webp": animation("webp", (0, 0, 1, 1, 2, 2), 100),
        "poster.png": image_bytes(0),
        "other.gif": animation("gif", (0, 1, 5), 200),
    }
    found = against(project, animation("gif", (0, 1, 2), 200), files)
    assert passing(found) == {"copy.webp", "poster.png"}
    assert found["other.gif"].startswith("the output has a later frame that is")


def test_a_white_logo_is_not_taken_for_an_empty_canvas(project):
    logo = Image.new("RGBA", (320, 240), "white")
    logo.putalpha(scene().convert("L"))
    files = {"logo.webp": encoded(logo, "webp"), "empty.png": encoded(Image.new("RGBA", (9, 9)))}
    assert passing(against(project, encoded(logo), files)) == {"logo.webp"}


def test_a_colour_tolerance_tells_a_red_product_from_a_blue_one(project):
    def shot(colour):
        photo = scene()
        ImageDraw.Draw(photo).ellipse((120, 70, 200, 170), colour)
        return photo

    red = shot((200, 40, 40))
    files = {
        "red.jpg": encoded(red.resize((120, 90)), "jpeg", quality=40),
        "blue.png": encoded(shot((40, 80, 230))),
    }
    assert passing(against(project, encoded(red), files)) == set(files)
    found = against(project, encoded(red), files, max_colour_distance=16)
    assert passing(found) == {"red.jpg"}
    assert found["blue.png"].endswith("above max_colour_distance 16")


def test_copies_of_a_video_match_and_other_videos_do_not(project):
    shots = (0, 1, "black", 3)
    original = video_bytes("mp4", shots)
    turned = [scene(s).rotate(90, expand=True) if s != "black" else s for s in shots]
    sparse = "-vf select=not(mod(n\\,10))+gt(n\\,32) -fps_mode vfr"
    copies = {
        "small.webm": transcoded(original, "webm", "-vf scale=96:72"),
        "rough.mov": transcoded(original, "mov", "-crf 32 -r 24"),
        "variable-rate.mp4": transcoded(original, "mp4", sparse),
        "talks-on.webm": video_bytes("webm", shots, sound=audio_bytes("wav", (9, 0.5))),
        "phone.mp4": media.rotated(video_bytes("mp4", turned, size=(120, 160))),
    }
    others = {
        "last-shot.mp4": video_bytes("mp4", (0, 1, "black", 9)),
        "reordered.mp4": video_bytes("mp4", (1, 0, "black", 3)),
        "black.webm": video_bytes("webm", ["black"] * 4),
        "slow.mp4": video_bytes("mp4", (0, 0, 1, 1, "black", "black", 3, 3)),
        "cut.webm": copies["small.webm"][:-500],
        "poster.png": image_bytes(),
    }
    found = against(project, original, copies | others, "video")
    assert (passing(found), failing(found)) == (set(copies), set(others))
    assert found["last-shot.mp4"].startswith("the output at 3.25 s is ")
    assert found["slow.mp4"].startswith("the output lasts 8 s and the reference 4 s")


@pytest.mark.slow
def test_a_moving_video_matches_at_another_frame_rate_even_sampled_on_a_cut(project):
    pan = "-vf scale=240:180,crop=160:120:t*35:t*20"
    original = video_bytes("mp4", (0, 1), fps=30, options=pan)
    files = {"copy.webm": transcoded(original, "webm", "-r 12"), "still.mp4": video_bytes()}
    for frames in (1, 8):
        assert passing(against(project, original, files, "video", frames=frames)) == {"copy.webm"}


@pytest.mark.slow
def test_a_recording_that_changes_size_part_way_keeps_its_timing(project):
    parts = video_bytes("webm", (0, 1)), video_bytes("webm", (2, 3), size=(320, 240))
    listing = "".join(f"file {project.write(f'{n}.webm', part)}\n" for n, part in enumerate(parts))
    files = {
        "call.webm": media.ffmpeg("-f concat -safe 0 -i {0} -c copy", "webm", listing.encode())
    }
    assert passing(against(project, video_bytes("mp4", range(4)), files, "video")) == set(files)


@pytest.mark.slow
def test_a_video_of_one_frame_matches_its_copy(project):
    single = video_bytes(options="-frames:v 1")
    files = {"copy.webm": transcoded(single, "webm"), "other.mp4": video_bytes("mp4", [5], fps=10)}
    found = against(project, single, files, "video", duration_tolerance_s=1)
    assert (passing(found), failing(found)) == ({"copy.webm"}, {"other.mp4"})


def test_a_case_without_a_reference_is_excluded(project):
    project.write("refs/a.png", image_bytes())
    files = {"a.png": image_bytes(), "b.png": image_bytes(1)}
    typed_on_windows = {"a.png": {"image": "refs\\a.png "}}
    recording(project, files, matches(reference_field="image"), expected=typed_on_windows)
    found = attempts(project)
    assert (said(found["a.png"]), found["b.png"].get("verdicts")) == ("passed", None)


@pytest.mark.parametrize(
    ("content", "field", "message"),
    [
        (None, "image", 'case `a.png`: "ref.png" cannot be read'),
        (b"version https://git-lfs.github.com/spec/v1\n", "image", "check out with `lfs: true`"),
        (image_bytes()[:-900], "image", "ref.png: this reference is cut short"),
        (image_bytes(), "imgae", "Did you mean `image`?"),
    ],
    ids=["absent", "pointer", "cut", "misspelt"],
)
def test_a_bad_reference_is_the_suites_fault_not_the_systems(project, content, field, message):
    if content:
        project.write("ref.png", content)
    expected = {"a.png": {"image": "ref.png"}}
    recording(project, {"a.png": image_bytes()}, matches(reference_field=field), expected=expected)
    refused = project.cli("run")
    assert refused.code == 2
    assert message in refused.err
