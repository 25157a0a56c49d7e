"""Writers of the vendors' formats. No scanner wrote these files, so the tests also have eyepy read Heidelberg's."""

import io
import struct

import numpy as np
from PIL import Image


def record(size, *fields):
    """Zeros, but for each (offset, format, values…)."""
    block = bytearray(size)
    for offset, form, *values in fields:
        struct.pack_into(f"<{form}", block, offset, *values)
    return bytes(block)


def raster(count, step=-0.12):
    """Start and end of each line. Heidelberg's begin at the bottom."""
    return [(1, 6 + n * step, 7, 6 + n * step) for n in range(count)]


def star(count):
    return [4 + 3 * np.array([-np.cos(a), -np.sin(a), np.cos(a), np.sin(a)]) for a in np.arange(count) * np.pi / count]


def vol(path, volume, lines, pattern=3, patient=b"P7"):
    count, depth, width = volume.shape
    sizes = (12, "3I3d2I2d", width, count, depth, 0.011, 0.12, 0.004, 8, 6, 1, 1)
    said = (84, "4sQiI", b"OD", 131_286_184_975_148_310, pattern, 512), (140, "21s", patient)
    content = record(2048, (0, "12s", b"HSF-OCT-103"), sizes, *said) + bytes(48)
    for bscan, line in zip(volume, lines, strict=True):
        content += record(512, (0, "12sI4dII", b"HSF-BS-103", 512, *line, 1, 256)) + bscan.astype("<f4").tobytes()
    path.write_bytes(content)
    return path


def e2e(path, *series, prefix=False):
    """Each series is (codes, lines, shape, eye), and has a directory of its own."""
    content, before = bytearray(88), 0
    for number, (volume, lines, shape, eye) in enumerate(series, 1):
        person = record(131, (0, "31s", "Zoë".encode("cp1252")), (31, "51s", b"Phantom"), (102, "25s", b"P7"))
        records = [(9, -1, -1, person)] * (number == 1) + [(11, number, -1, record(27, (14, "c", eye)))]
        for index, (codes, line) in reversed(list(enumerate(zip(volume, lines, strict=True)))):
            header = record(
                428, (4, "II4f", *codes.shape, *line), (36, "f", 2**-8), (64, "3I", len(volume), index, shape)
            )
            image = struct.pack("<5I", codes.nbytes, 35652097, codes.size, *codes.shape) + codes.astype("<u2").tobytes()
            records += [(10004, number, 2 * index, header), (2**30, number, 2 * index, image)]
        place, bodies = len(content), b""
        content += record(52, (0, "12s", b"MDbDir"), (36, "3I", len(records), place, before))
        for kind, own, index, body in records:
            ids, start = ("4iHHI", 1, 1, own, index, 1, 0, kind), place + 52 + 44 * len(records) + len(bodies)
            content += record(44, (0, "3I", len(content), start, len(body)), (16, *ids))
            bodies += record(60, (0, "12s", b"MDbData"), (24, "I", len(body)), (32, *ids)) + body
        content, before = content + bodies, place
    content[:88] = record(88, (0, "12s", b"CMDb"), (36, "12s", b"MDbMDir"), (76, "I", before))
    path.write_bytes(b"E2EMultipleVolumeFile".ljust(64, b"\0") * prefix + content)
    return path


def heyex(folder, volume, lines, first=0xA3F19C20, kind="Volume"):
    def image(kind, name, places=""):
        return (
            f"<Image><ImageType><Type>{kind}</Type></ImageType><OphthalmicAcquisitionContext><ScaleX>0.0114</ScaleX>"
            f"<ScaleY>0.0039</ScaleY>{places}</OphthalmicAcquisitionContext>"
            f"<ImageData><ExamURL>file:///C:\\my%20export\\{name}</ExamURL></ImageData></Image>"
        )

    folder.mkdir(exist_ok=True)
    Image.new("RGB", (32, 32)).save(folder / f"{first - 2:08X}.tif")
    images = image("LOCALIZER", f"{first - 2:08X}.tif")
    for n, (bscan, (x, y, far_x, far_y)) in enumerate(zip(volume, lines, strict=True)):
        Image.fromarray(bscan).convert("RGB").save(folder / (name := f"{first + 0x4E200 * n:08X}.tif"))
        ends = f"<Start><Coord><X>{x:.3f}</X><Y>{y:.3f}</Y></Coord></Start>"
        images += image("OCT", name, f"{ends}<End><Coord><X>{far_x:.3f}</X><Y>{far_y:.3f}</Y></Coord></End>")
    path = folder / f"{first - 1:08X}.xml"
    path.write_text(
        '<?xml version="1.0" encoding="ISO-8859-1"?><HEDX><BODY><Patient><PatientID>P7</PatientID>'
        "<LastName>Fantôme</LastName><FirstNames>A</FirstNames><Study><Series>"
        f"<Type>{kind}</Type><Laterality>L</Laterality>{images}</Series></Study></Patient></BODY></HEDX>",
        "latin-1",
    )
    return path


def topcon(path, volume, mode=2, patient="PATIENT_INFO_02"):
    count, depth, width = volume.shape
    chunks = {
        "PARAM_SCAN_04": record(61, (12, "3d", 6, 3, 2.6)),
        patient: record(615, (0, "32s32s32s", b"P7", b"", "Fantôme".encode("cp1252"))),
        "CAPTURE_INFO_02": record(118, (0, "B", 1), (106, "6H", 2020, 1, 2, 3, 4, 5)),
    }
    if volume.itemsize > 1:
        chunks["IMG_SCAN_03"] = record(22, (0, "B4I", mode, width, depth, 16, count)) + volume.tobytes()
    else:
        chunks["IMG_JPEG"] = record(25, (0, "B", mode), (9, "3I", width, depth, count))
        for bscan in volume:
            Image.fromarray(bscan).save(encoded := io.BytesIO(), "JPEG2000")
            chunks["IMG_JPEG"] += struct.pack("<I", encoded.tell()) + encoded.getvalue()
    listed = (
        struct.pack(f"<{len(name) + 2}pI", f"@{name}".encode(), len(body)) + body for name, body in chunks.items()
    )
    path.write_bytes(b"FOCTFDA".ljust(15, b"\0") + b"".join(listed) + b"\0")
    return path


def bioptigen(path, volume):
    def section(name, **fields):
        values = {key: struct.pack("<I", value) if isinstance(value, int) else value for key, value in fields.items()}
        body = b"".join(struct.pack(f"<I{len(k)}sI", len(k), k.encode(), len(v)) + v for k, v in values.items())
        return struct.pack(f"<I{len(name)}sI", len(name), name, len(body) + 4) + body + bytes(4)

    count, depth, width = volume.shape
    sizes = {"FRAMECOUNT": count, "LINECOUNT": width, "LINELENGTH": depth, "SCANS": count, "FRAMES": 1}
    header = section(b"FRAMEHEADER", **sizes, DESCRIPTION="rétine".encode("cp1252"), XMIN=bytes(8), SCANTYPE=1)
    frames = (
        section(b"FRAMEDATA", FRAMEDATETIME=bytes(16), FRAMELINES=width, FRAMESAMPLES=b.T.tobytes()) for b in volume
    )
    path.write_bytes(bytes(6) + header + b"".join(frames))
    return path
