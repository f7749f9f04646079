import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from audiobayes import denoise, examples
from audiobayes.display.report import write_report

TITLE = "<b>a&b.wav"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    scene, path = examples.noisy_scene(noise="clicks"), tmp_path_factory.mktemp("report") / "page.html"
    denoise(scene.mixture, scene.rate, attenuation_limit=30).report(path, TITLE)
    return path


def test_the_page_has_the_verdict_and_the_settings_and_links_to_nothing(page):
    text = page.read_text()
    assert "The chains can be trusted." in text
    assert "audiobayes.denoise(audio, 16000, seed=0, attenuation_limit=30)" in text
    assert "<b>" not in text
    assert "://" not in text


def test_an_hour_of_audio_is_excerpted(tmp_path):
    block = np.random.default_rng(0).normal(size=(33 * 48_000, 2)).astype(np.float32)
    result = SimpleNamespace(audio=block, speech=block, residual=block, rate=48_000, fit=None, settings="")
    write_report(result, tmp_path / "page.html", start=120, seconds=3600)
    assert (tmp_path / "page.html").stat().st_size < 20e6
    assert "times count from 120.0 s" in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_loads_the_players_and_pictures_without_an_error(page, tmp_path):
    """The page allows no script, so another page frames it and reports what loaded."""
    (tmp_path / "probe.html").write_text(f"""<!DOCTYPE html><iframe src="{page.as_uri()}" onload="
        const page = this.contentDocument, players = [...page.querySelectorAll('audio')];
        const timer = setInterval(() => {{
            if (!players.every(player => player.readyState || player.error)) return;
            clearInterval(timer);
            console.log('FOUND' + JSON.stringify({{
                title: page.querySelector('h1').textContent,
                seconds: players.map(player => player.duration),
                pictures: [...page.images].filter(image => image.naturalWidth).length}}) + 'FOUND');
        }}, 50)"></iframe>""")
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--enable-logging=stderr"]
    flags += ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    with subprocess.Popen(["timeout", "120", "chromium", *flags], stderr=subprocess.PIPE, text=True) as browser:
        first = next((line for line in browser.stderr if ":CONSOLE" in line), "nothing loaded")
        browser.terminate()
    assert "FOUND" in first  # any error would have reached the console earlier
    assert json.loads(first.split("FOUND")[1]) == {"title": TITLE, "seconds": [6, 6, 6], "pictures": 3}
