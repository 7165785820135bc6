"""The HTML report, in headless Chromium."""

import numpy as np
import onnx
from graphs import FIXTURE, SAMPLES, Sketch

import oxq


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_the_page_shows_everything_sorts_and_loads_nothing(browser, command, tmp_path):
    done = command("quantize", FIXTURE, "--data", SAMPLES, "--samples", "128", "-o", "out.onnx", "--html", "page.html")
    assert (done.returncode, "Culprits" in done.stdout) == (0, False)
    browser.get((tmp_path / "page.html").as_uri())
    assert browser.execute_script("return document.body.firstElementChild.textContent").startswith("Faithful: ")
    names = texts(browser, "#layers tbody td:nth-child(2)")
    assert len(names) == len(texts(browser, "#depth circle")) == len(texts(browser, "#map .cell")) > 14
    assert len(texts(browser, "#culprits li")) == len(texts(browser, "#histograms svg")) == 5
    flags = texts(browser, "#points tbody td:first-child")
    assert flags[0].startswith("--point 1") and len(flags) == len(texts(browser, "#frontier .estimated")) > 2
    assert {"Conv", "QLinearConv"} <= set(texts(browser, "#times td"))
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [28] * 4
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("const e = document.querySelector('.scroll'); return e.scrollWidth <= e.clientWidth")
    assert browser.get_log("browser") == []

    heading = browser.find_element("css selector", "#layers th:nth-child(5) button")
    for descending in (False, True):
        heading.click()
        values = [float(text) for text in texts(browser, "#layers tbody td:nth-child(5)")]
        assert values == sorted(values, reverse=descending)


def test_names_stay_text_and_image_outputs_are_pictures(browser, command, tmp_path):
    name = '"><img src=x onerror=alert(1)>\x1b{{7*7}}'
    s = Sketch("N", 3, 12, 12)
    onnx.save(
        model := s.model(s.conv(s.Relu(s.conv(s.x, 3, 8, 3, name="</script>")), 8, 1, name=name)), tmp_path / "a.onnx"
    )
    np.save(tmp_path / "x.npy", x := s.feeds(1)[0]["x"])
    oxq.quantize(model, x).save(tmp_path / "b.onnx")
    done = command("diff", "a.onnx", "b.onnx", "--data", "x.npy", "--html", "page.html", "--min-sqnr", "99")
    assert (done.returncode, "\x1b" in done.stdout + done.stderr) == (1, False)
    browser.get((tmp_path / "page.html").as_uri())
    assert texts(browser, "h1")[0].startswith("Unproven. Missed")
    assert set(texts(browser, "#culprits b")) == {"</script>", name.replace("\x1b", r"\x1b")}
    assert texts(browser, "#samples figcaption") == ["input", "float", "int8"] * 4
    assert browser.execute_script("return [document.images.length, document.scripts.length]") == [12, 1]
