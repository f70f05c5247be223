"""Image files as Pillow writes them, and their pixels as Gemma 3's processor gives them."""

import base64

import numpy as np
import torch
from oracle import serve
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from transformers import Gemma3ImageProcessorPil


def picture(mode, width, height):
    """Blotches with noise on them, so that both smooth parts and sharp edges are there."""
    random = np.random.default_rng(width)
    if mode == "I;16":
        return Image.fromarray(random.integers(0, 256, (height, width), dtype=np.uint16))
    coarse = random.integers(0, 256, (4, height // 6 + 2, width // 6 + 2), dtype=np.uint8)
    planes = np.stack([Image.fromarray(plane).resize((width, height)) for plane in coarse], axis=-1)
    noisy = 1.5 * planes - 64 + random.integers(-30, 30, planes.shape)
    image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    if mode.startswith("P"):
        return (image if mode == "P with alpha" else image.convert("RGB")).quantize(16)
    return image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def write(path, mode, width, height, options):
    image = picture(mode, width, height)
    if "orientation" in options:
        options["exif"] = Image.Exif()
        options["exif"].endian = options.pop("endian")
        options["exif"][ExifTags.Base.Make] = "A tag before it"
        options["exif"][ExifTags.Base.Orientation] = options.pop("orientation")
    if "xmp" in options:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", options["xmp"])
        options["xmp"] = options["xmp"].encode()
    if options.get("transparency") == "first":
        options["transparency"] = image.getpixel((0, 0))
    image.save(path, **options)


def pixels(path, side, resample):
    """With no side, at the image's own size. `datasets` turns an image upright like this, and leaves it its alpha."""
    image = ImageOps.exif_transpose(Image.open(path))
    size = {"size": {"height": side, "width": side}, "resample": Image.Resampling[resample.upper()]} if side else {}
    processor = Gemma3ImageProcessorPil(do_resize=bool(side), do_rescale=False, do_normalize=False, **size)
    return described(np.asarray(processor(image)["pixel_values"][0]))


def torch_pixels(path, side, resample):
    """The call that the processor's torchvision backend comes down to."""
    planes = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None]
    return described(torch.nn.functional.interpolate(planes, (side, side), mode=resample, antialias=True)[0].numpy())


def described(planes):
    rgb = base64.b64encode(planes.transpose(1, 2, 0).astype(np.uint8).tobytes()).decode()
    return {"width": planes.shape[2], "height": planes.shape[1], "rgb": rgb}


serve(write, pixels, torch_pixels)
