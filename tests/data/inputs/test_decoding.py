import numpy as np
import pytest
from PIL import Image

from asgdro_plugin.data.readers.image_files import Decoder
from asgdro_plugin.errors import UserError

VIEWER = Decoder(as_viewer=True)


def palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 200, 10, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("grey.PNG", Image.new("L", (4, 4), 90), {}, (90, 90, 90)),
        ("palette.gif", palette(), {}, (200, 10, 30)),
        ("clear_palette.png", palette(), {"transparency": 1}, (255, 255, 255)),
        ("cmyk.JPG", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), {}, (255, 0, 0)),
        ("rgba.png", Image.new("RGBA", (4, 4), (0, 0, 200, 128)), {}, (127, 127, 227)),
        ("clear_grey.png", Image.new("LA", (4, 4), (0, 0)), {}, (255, 255, 255)),
        ("deep.png", Image.fromarray(np.full((4, 4), 100 * 257, "uint16")), {}, (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((4, 4), 100 * 257, "uint16")), {}, (100, 100, 100)),
        ("clear.png", Image.fromarray(np.zeros((4, 4), "uint16")), {"transparency": 0}, (255, 255, 255)),
        ("wide.tif", Image.new("I", (4, 4), 200), {}, (200, 200, 200)),
        ("float.tif", Image.new("F", (4, 4), 0.4), {}, (102, 102, 102)),
    ],
)
def test_modes_load_as_a_viewer_shows_them(tmp_path, name, image, options, colour):
    image.save(tmp_path / name, **options)
    assert VIEWER(str(tmp_path / name)).getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_exif_rotation(tmp_path):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6  # Shown a quarter turn clockwise, so the left half is on top.
    image.save(tmp_path / "a.jpg", exif=exif)
    shown = VIEWER(str(tmp_path / "a.jpg"))
    assert (shown.size, shown.getpixel((8, 4))[0] > 200, shown.getpixel((8, 28))[0] < 50) == (
        (16, 32),
        True,
        True,
    )


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 20000 10001 255\n")
    with pytest.raises(UserError, match=r"200 megapixels.*max_megapixels"):
        VIEWER(str(tmp_path / "a.ppm"))
