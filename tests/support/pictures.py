"""Image files made in memory."""

import base64
from io import BytesIO

from pillow_heif import register_heif_opener

register_heif_opener()


def saved(image, file_format="PNG", **options):
    file = BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
