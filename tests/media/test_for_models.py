"""Frames, images and sound in the form that a judge is given them."""

import io
import random
import wave

import pytest
from PIL import Image

from oloproof import media_file
from oloproof.media.files import CorruptMediaError
from oloproof.media.frames import audio_as_wav, image_for_model, video_frames
from tests.support import media
from tests.support.media import audio_bytes, encoded, ffmpeg, image_bytes, video_bytes

SHOTS = ("red", "lime", "blue")
LIMITS = {"mime_types": ("image/png", "image/jpeg"), "max_bytes": 60_000, "max_side": 400}


@pytest.fixture
def item(project):
    return lambda content: media_file(project.write("file", content))


def shown(frames):
    pixels = (Image.open(io.BytesIO(frame.jpeg)).getpixel((5, 5)) for frame in frames)
    return [(f.time_s, SHOTS[p.index(max(p))]) for f, p in zip(frames, pixels, strict=True)]


@pytest.mark.parametrize("format", media.VIDEO_FORMATS)
def test_frames_come_from_the_picture_though_the_sound_outlasts_it(item, format):
    video = item(video_bytes(format, SHOTS, sound=audio_bytes("wav", (9, 0.5))))
    assert shown(video_frames(video, 3)) == [(0.5, "red"), (1.5, "lime"), (2.5, "blue")]


def test_a_time_gives_the_frame_on_screen_then_even_at_a_variable_rate(item):
    uneven = "-vf select=eq(n\\,0)+eq(n\\,13)+eq(n\\,27) -fps_mode vfr"
    stored = video_bytes("webm", SHOTS, options=uneven)
    no_duration = item(ffmpeg("-i {0} -c copy", "webm", stored, piped=True))
    frames = video_frames(no_duration, [1.29, 1.3, 2.6, 60])
    assert shown(frames) == [(0, "red"), (1.3, "lime"), (2.7, "blue")]


def test_a_single_frame_is_given_once_upright_and_within_the_size(item):
    (frame,) = video_frames(item(media.rotated(video_bytes(options="-frames:v 1"))), 4, 80)
    assert Image.open(io.BytesIO(frame.jpeg)).size == (60, 80)


def test_an_image_that_fits_is_sent_as_it_is(item):
    assert image_for_model(item(image_bytes()), **LIMITS) == ("image/png", image_bytes())


def test_other_images_are_converted_as_a_viewer_shows_them(item):
    def converted(content):
        mime_type, data = image_for_model(item(content), **LIMITS)
        image = Image.open(io.BytesIO(data))
        assert (Image.MIME[image.format], len(data) <= 60_000) == (mime_type, True)
        assert not image.getexif()
        return image

    exif = Image.Exif()
    exif[0x0112] = 6
    noise = Image.frombytes("RGB", (400, 400), random.Random(1).randbytes(480_000))
    assert converted(image_bytes(0, "jpeg", exif=exif)).size == (240, 320)
    assert converted(image_bytes(0, "webp", (800, 600))).size == (400, 300)
    assert converted(encoded(Image.new("RGBA", (9, 9)))).getpixel((0, 0)) == (255, 255, 255)
    assert converted(encoded(noise)).width < 400


def test_sound_becomes_a_wav_with_a_true_header(item):
    with wave.open(io.BytesIO(audio_as_wav(item(audio_bytes("ogg", (2, 0.5)))))) as sound:
        assert sound.getnframes() / sound.getframerate() == pytest.approx(2, abs=0.01)


def test_what_cannot_be_decoded_is_corrupt(item):
    with pytest.raises(CorruptMediaError, match="cut short"):
        image_for_model(item(image_bytes(0, "jpeg")[:-9]), **LIMITS)
    with pytest.raises(CorruptMediaError, match="cut short"):
        video_frames(item(video_bytes("webm")[:-900]), 2)
    with pytest.raises(CorruptMediaError, match="holds no sound"):
        audio_as_wav(item(video_bytes()))
