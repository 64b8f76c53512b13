"""Sentences, and pages that show them, for the applications that speak and read."""

import textwrap

from PIL import Image, ImageDraw, ImageFont

SENTENCES = [
    "The ferry leaves at noon, unless the fog comes back.",
    "Please water the tomatoes while we are away.",
    "Nobody expected the old bridge to outlast the new one.",
    "Your parcel is waiting at the corner shop.",
    "After three days of rain, the river had covered both of the lower fields.",
    "Turn left at the bakery.",
    "She counted the chairs twice and still came up one short.",
    "The library will close early on Thursday for repairs to the roof.",
    "Is there any soup left?",
    "A small grey cat has been sleeping in the greenhouse since October.",
    "We can talk about the budget once everyone has had some coffee.",
    "The next train to the coast is running about twelve minutes late.",
    "Bring a coat, because the evenings are cold up there.",
    "He tuned the piano, swept the stage, and went home before the concert began.",
    "That was the last ticket.",
    "If the light blinks twice, hold the button down until it turns green.",
    "Most of the apples were picked by the end of the week.",
    "The map shows a path through the woods, but we never found where it starts.",
    "Dinner is in the oven and the key is under the blue pot.",
    "Thank you for waiting; someone will be with you shortly.",
    "By morning the snow had buried the fence, the bicycle, and half of the shed.",
]


def draw_page(lines, width, height, font_size):
    page = Image.new("RGB", (width, height), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(font_size)
    for row, line in enumerate(lines):
        pen.text((font_size, font_size * (1 + 2 * row)), line, "black", font)
    return page


def numbered_page(number):
    """Pages 0 to 10 all differ in size and text."""
    width, height = 760 + 40 * (number * 4 % 11), 780 + 45 * (number * 7 % 11)
    font_size, count = 24 + number % 4 * 2, 7 + number * 3 % 7
    sentences = (SENTENCES[(2 * number + 5 * i) % len(SENTENCES)] for i in range(count))
    columns = 2 * width // font_size - 8
    lines = [line for sentence in sentences for line in textwrap.wrap(sentence, columns)]
    return draw_page(lines[:count], width, height, font_size)
