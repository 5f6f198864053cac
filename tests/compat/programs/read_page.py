"""Renders each argument as a line of a page, and prints what rapidocr reads there."""

import json
import sys

from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

page = Image.new("RGB", (800, 736), "white")
for number, line in enumerate(sys.argv[1:]):
    ImageDraw.Draw(page).text((40, 60 + 90 * number), line, "black", ImageFont.load_default(32))
result = RapidOCR()(page)
print(json.dumps({"lines": result.txts, "boxes": result.boxes.tolist(), "scores": list(map(float, result.scores))}))
