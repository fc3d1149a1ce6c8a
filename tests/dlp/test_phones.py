"""Phone numbers are found by what stands around them, and ids and figures are left alone."""

import json

import pytest

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import find
from mantlet.dlp.detector import Detector
from tests.dlp.test_detector import KINDS, shown, unmarked

DETECTOR = Detector(DlpSettings())
NUMBERS = ["0471 23 45 67", "612 345 987", "41-27-63-90", "(34) 512-876", "0531-4471290"]
NUMBERS += ["8123 4576", "482 7719", "6135550172", "27 481936", "06.41.27.63.90"]
PLACES = [
    "Ines Roth\n4 Mill Road\nLeeds 40213\n@ office\n@ fax\n@ mobile",
    "Ines Roth\nLeeds\n@-Office, @-Fax",
    "Ines Roth | @ (cell) | @ (w)",
    "> @ - Home\r\n> @ [direct line]",
    "Try @ work or @ home.",
    "Tel. (office): @ or @",
    "Téléphone : @\nTelefon @\nТел.: @",
    "No text came to my old number @, and my cell is @.",
    "I get no calls on my second @.",
]


def assert_found(marked):
    text = unmarked(marked)
    assert shown(text, find(text)) == marked
    assert DETECTOR.may_hold(json.dumps([text]).encode(), KINDS)


@pytest.mark.parametrize("place", PLACES)
def test_a_national_number_is_found_by_its_label(place):
    for number in NUMBERS:
        assert_found(place.replace("@", f"«{number}»"))


@pytest.mark.parametrize(
    "marked",
    [
        "Kind regards,\nInes Roth\n«612 345 987»\n",
        "Roth Ltd\n4 Mill Road\nLeeds 40213\n«0531-4471290»",
        "Ines Roth\nT: «612 345 987» | M: «41-27-63-90»",
        "Use «044 512 38 76» or «(21) 98123-4576» after six.",
        "Phone: tel:«2125550147»",
        'Mobile: <a href="tel:«2125550147»">call</a>',
        "Phone: see [call](sms:«2125550147») https://wa.me/«442079460958»",
        "Phone: https://example.com/send?phone=«2125550147»&text=hi",
        "Phone: home/«5550147», Work-«5550148», h:«5550149», «5550146»-Office",
        "Mobile-«9812345670»",
    ],
)
def test_signatures_and_links_that_dial(marked):
    assert_found(marked)


@pytest.mark.parametrize("label", ["Phone: ", "Mobile ", "mobile: see ", '"phone": "', "Fax="])
def test_a_part_of_a_url_or_an_id_is_no_phone_number(label):
    for value in [
        "https://ui.example.com/f?frame=3105-55012",
        "https://example.com/d/48213377/view#7712345",
        "example.com/shots/phone-3105-55012",
        "/screens/48213377",
        "48213377.png",
        "shot_48213377",
        "TKT-48213377",
        "48213377-rc",
    ]:
        assert find(f'{label}{value}"') == [], value
        assert DETECTOR.find(value, KINDS, "mobile") == [], value


@pytest.mark.parametrize(
    "text",
    [
        "Mobile: frame 3105-55012\nMobile app build 20481937\nPhone order #4821337",
        "We have 12 500 000 mobile users, 4821337 home visits, of 1 250 300 mobile.",
        "4821337 home\n9120044 work\n4821337,mobile,7\n1748503543 mobile",
        "2026-07-28 office\n2019-2024 (home)\n192.168.10.20 office\n48213-377-home.png",
        "Roth Inc.\n4 Mill Road\nSpringfield\n62704-1234\n\nThanks,\n28.07.2026",
        "Totals\n612 345 987\n",
        "def f(x):\n    return x if t: 100 200 300\n",
    ],
)
def test_other_figures_are_left_alone(text):
    assert shown(text, find(text)) == text
