"""Sound files of formats that are not read, so that they are not taken for damaged ones."""

import io
import re

import numpy as np
from PIL import Image

VIDEO = "video"  # in a container that the video reader takes

_SIGNATURES = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc[\0\x01]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "PAM or PFM": rb"P[7Ff]\s",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  =",
    "NIfTI": rb".{344}n[i+]1\0|....n[i+]2\0",
    "NRRD": rb"NRRD000",
    "MRC": rb".{208}MAP ",
    "a camera's or microscope's own": rb"IIR[OS]|IIU\0|FUJIFILMCCD|ZISRAWFILE|\xda\xce\xbe\x0a",
    "SVG": rb"\s*(<[?!][^>]*>\s*)*<svg",
    "PDF": rb"%PDF",
    "NumPy": rb"\x93NUMPY",
    "HDF or netCDF": rb"\x89HDF|\x0e\x03\x13\x01|CDF[\x01\x02\x05]",
    "an archive": rb"PK\x03\x04|\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
    "a Git LFS pointer": rb"version https://git-lfs",
    "sound": rb"RIFF....WAVE|ID3|fLaC",
    "a playlist": rb"#EXTM3U|ffconcat |\s*(<\?xml[^>]*>\s*)?<MPD",
    "RealMedia": rb"\.RMF",
    "Flash": rb"[FCZ]WS[\x01-\x30]",
    "raw AV1, VC-1 or Dirac": rb"\x12\0\x0a|\0\0\x01\x0f|BBCD",
    "a recorder's or game's own": rb"CI,\0|\xed\xfe\0\0N|DHAV|LUCAM-RECORDER|\xb7\xd8\0 7I|BIK|KB2|SMK[24]",
    VIDEO: rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3|FLV\x01|OggS|\0\0\x01[\xb3\xba]|0&\xb2u",
}


def format_of(encoded: np.ndarray) -> str | None:
    front = encoded[:1024].tobytes()
    for name, signature in _SIGNATURES.items():
        if re.match(signature, front, re.DOTALL):
            return name
    try:
        with Image.open(io.BytesIO(encoded.data)) as image:  # only decoding would run outside programs
            return image.format
    except Exception:  # Pillow's parsers fail in many ways
        return None
