import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageFile

from skerry.errors import RequestError
from skerry.media.images import decode_image, read_header
from support.pictures import saved
from support.real import photo

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"]
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
CORNERS = [RED, GREEN, BLUE, WHITE]
FLAG = Image.fromarray(np.uint8(CORNERS).reshape(2, 2, 3)).resize((64, 32), Image.NEAREST)
RAMP = np.arange(256).reshape(16, 16)
CAT = photo("cat", (48, 32))
FILES = {file_format: saved(CAT, file_format) for file_format in FORMATS}
# How a camera stores an upright scene under each value of the EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def decoded(data):
    image = decode_image(data)
    assert (image.mode, image.size) == ("RGB", read_header(data).size)
    return np.asarray(image)


def corners(data):
    """The nearest pure colour in each quarter, which lossy formats keep."""
    pixels = decoded(data)
    assert pixels.shape == (32, 64, 3)
    return [tuple(255 * (pixels[y, x] > 127)) for y in (8, 24) for x in (16, 48)]


def exif_of(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def stored(orientation):
    return Image.fromarray(STORED[orientation](np.asarray(FLAG)))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(size, bits, color_type, row, before=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, bits, color_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + row))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + chunk(b"IEND", b"")


def icc_profile(space, connection, tags):
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + d50, **tags}
    start = 132 + 12 * len(tags)
    table, bodies = struct.pack(">I", len(tags)), b""
    for name, body in tags.items():
        table += struct.pack(">4sII", name, start + len(bodies), len(body))
        bodies += body + bytes(-len(body) % 4)
    device = b"prtr" if space == b"CMYK" else b"mntr"
    fields = (start + len(bodies), 0x02100000, device, space, connection, b"acsp", d50)
    return struct.pack(">I4xI4s4s4s12x4s28x12s48x", *fields) + table + bodies


LINEAR_CURVE = b"curv" + bytes(8)
LINEAR_GREY = icc_profile(b"GRAY", b"XYZ ", {b"kTRC": LINEAR_CURVE})
SRGB_PRIMARIES = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]
LINEAR_RGB = icc_profile(
    b"RGB ",
    b"XYZ ",
    dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), LINEAR_CURVE)
    | {
        name: b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(v * 65536) for v in xyz))
        for name, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), SRGB_PRIMARIES, strict=True)
    },
)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("profile", [None, SRGB, b"damaged", LINEAR_GREY], ids=range(4))
def test_an_ordinary_image_is_as_pillow_gives_it(file_format, profile):
    data = saved(CAT, file_format, icc_profile=profile)
    assert np.array_equal(decoded(data), Image.open(BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (1, 3000)])
def test_dots_and_strips(file_format, size):
    assert decoded(saved(Image.new("RGB", size, RED), file_format)).shape == (*size[::-1], 3)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_rotation_is_applied_once(file_format, orientation):
    data = saved(stored(orientation), file_format, exif=exif_of(orientation))
    assert corners(data) == CORNERS
    assert decode_image(data).getexif().get(ExifTags.Base.Orientation, 1) == 1


def test_rotation_in_a_compressed_tiff():
    assert corners(saved(stored(6), "TIFF", exif=exif_of(6), compression="tiff_lzw")) == CORNERS


def test_rotation_written_after_a_pngs_pixels():
    data = saved(stored(6))
    assert corners(data[:-12] + chunk(b"eXIf", exif_of(6)[6:]) + data[-12:]) == CORNERS


def test_rotation_given_only_in_xmp():
    xmp = b'<x tiff:Orientation="6"/>'
    assert corners(saved(stored(6), "JPEG", xmp=xmp)) == CORNERS
    assert corners(saved(stored(6), "TIFF", tiffinfo={700: xmp})) == CORNERS


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", exif_of(0), exif_of(9)], ids=range(3))
def test_senseless_exif_is_ignored(file_format, exif):
    assert corners(saved(FLAG, file_format, exif=exif)) == CORNERS


@pytest.mark.parametrize("file_format", ["MPO", "GIF", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_the_first_of_several_frames(file_format):
    data = saved(FLAG, file_format, save_all=True, append_images=[FLAG.rotate(180)])
    assert corners(data) == CORNERS


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "LAB"), ("PNG", "P"), ("BMP", "P")],
)
def test_other_color_models(file_format, mode):
    assert corners(saved(FLAG.convert(mode), file_format)) == CORNERS


@pytest.mark.parametrize("file_format", ["PNG", "BMP", "TIFF"])
def test_one_bit(file_format):
    data = saved(Image.fromarray(np.array([[True, False]])), file_format)
    assert decoded(data).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "GIF", "TIFF", "AVIF", "HEIF"])
def test_transparency_is_laid_on_white(file_format):
    image = FLAG.convert("RGBA")
    image.paste((0, 0, 0, 0), (32, 16, 64, 32))
    assert corners(saved(image, file_format)) == CORNERS


def two_entry_palette(**options):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([0, 0, 0, 0, 0, 0])
    return saved(image, **options)


@pytest.mark.parametrize(
    ("data", "levels"),
    [
        (png((2, 1), 8, 6, bytes([0, 0, 0, 55, 9, 9, 9, 255])), [200, 9]),
        (png((2, 1), 8, 4, bytes([0, 55, 9, 255])), [200, 9]),
        (png((2, 1), 16, 4, bytes([0, 0, 55, 55, 9, 9, 255, 255])), [200, 9]),
        (two_entry_palette(transparency=0), [255, 0]),
        (two_entry_palette(transparency=bytes([55, 255])), [200, 0]),
        (png((2, 1), 1, 0, b"\x40", chunk(b"tRNS", b"\0\0")), [255, 255]),
        (png((2, 1), 2, 0, b"\x60", chunk(b"tRNS", b"\0\1")), [255, 170]),
        (png((2, 1), 4, 0, b"\x12", chunk(b"tRNS", b"\0\1")), [255, 34]),
        (png((2, 1), 8, 0, b"\1\2", chunk(b"tRNS", b"\0\1")), [255, 2]),
        (png((2, 1), 16, 0, b"\1\1\1\2", chunk(b"tRNS", b"\1\1")), [255, 1]),
        (png((2, 1), 8, 2, b"\1\1\1\2\2\2", chunk(b"tRNS", b"\0\1" * 3)), [255, 2]),
        (png((2, 1), 16, 2, b"\1\2" * 3 + b"\2\2" * 3, chunk(b"tRNS", b"\1\2" * 3)), [255, 2]),
    ],
    ids=range(12),
)
def test_every_kind_of_png_transparency(data, levels):
    assert decoded(data).tolist() == [[[level] * 3 for level in levels]]


@pytest.mark.parametrize(
    ("file_format", "dtype", "white"),
    [
        ("PNG", "<u2", 65535),
        ("TIFF", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        *(("TIFF", "<i4", white) for white in (255, 4095, 65535, 2**31 - 1)),
        *(("TIFF", "<f4", white) for white in (1, 1.02, 255, 65535, 1e9)),
    ],
)
def test_deep_grey_is_scaled(file_format, dtype, white):
    image = Image.fromarray((RAMP / 255 * white).astype(dtype))
    assert np.array_equal(decoded(saved(image, file_format))[..., 0], RAMP)


@pytest.mark.parametrize(
    ("samples", "levels"),
    [
        (np.uint16([0, 257 * 40]), [0, 40]),
        (np.float32([0.2, 0.4]), [51, 102]),
        (np.float32([0, 0]), [0, 0]),
        (np.float32([np.nan, 1]), [0, 255]),
        (np.int32([-1000, -600, 1000]), [0, 51, 255]),
    ],
)
def test_dim_blank_and_signed_images(samples, levels):
    assert decoded(saved(Image.fromarray(samples[None]), "TIFF"))[0, :, 0].tolist() == levels


def test_a_ten_bit_heic():
    file = BytesIO()
    pixels = np.asarray(FLAG).astype(np.uint16) * 257
    pillow_heif.from_bytes("RGB;16", FLAG.size, pixels.tobytes()).save(file)
    assert corners(file.getvalue()) == CORNERS


@pytest.mark.parametrize(
    ("mode", "color", "profile"),
    [
        ("RGB", (128,) * 3, LINEAR_RGB),
        ("RGBA", (128, 128, 128, 255), LINEAR_RGB),
        ("P", (128,) * 3, LINEAR_RGB),
        ("L", 128, LINEAR_GREY),
        ("LA", (128, 255), LINEAR_GREY),
        ("I;16", 128 * 257, LINEAR_GREY),
    ],
    ids=range(6),
)
def test_a_profile_is_converted_to_srgb(mode, color, profile):
    half_light_in_srgb = 188
    data = saved(Image.new(mode, (1, 1), color), icc_profile=profile)
    assert decoded(data).tolist() == [[[half_light_in_srgb] * 3]]


def test_a_cmyk_profile_is_used():
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    every_ink_is_grey = bytes([128, 128, 128]) * 2**4
    table = bytes(range(256))
    lut = b"mft1\0\0\0\0\4\3\2\0" + identity + table * 4 + every_ink_is_grey + table * 3
    profile = icc_profile(b"CMYK", b"Lab ", {b"A2B0": lut})
    pixel = decoded(saved(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "JPEG", icc_profile=profile))
    assert len(set(pixel.ravel())) == 1


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_size_is_found_without_decoding(file_format, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    assert read_header(FILES[file_format]).size == CAT.size


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_a_file_cut_short_is_an_error(file_format, share):
    data = FILES[file_format]
    with pytest.raises(RequestError, match="cut short"):
        decode_image(data[: int(len(data) * share)])


@pytest.mark.parametrize(
    "data",
    [b"<svg/>", b"%PDF-1.7", b"BMW makes cars, and this is text", saved(CAT, "PPM")],
    ids=range(4),
)
def test_other_formats_are_refused(data):
    with pytest.raises(RequestError, match="not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"):
        read_header(data)


def test_the_pixel_limit_is_checked_from_the_header():
    assert read_header(png((12000, 9000), 8, 2, b"")).size == (12000, 9000)
    for read in (read_header, decode_image):
        with pytest.raises(RequestError, match="20000x10000, it is over the limit of 120 mega"):
            read(png((20000, 10000), 8, 2, b""))


def test_a_fifty_megapixel_photo():
    data = saved(Image.new("L", (8192, 6144), 200), "JPEG")
    assert decode_image(data).getpixel((8191, 6143)) == (200, 200, 200)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.integers(0, 400), st.integers(0, 255))
def test_a_damaged_file_is_refused_or_keeps_its_stated_size(file_format, position, value):
    data = bytearray(FILES[file_format])
    data[position % len(data)] = value
    try:
        image = decode_image(bytes(data))
    except RequestError as error:
        assert "\n" not in str(error)
    else:
        assert (image.mode, image.size) == ("RGB", read_header(bytes(data)).size)
