import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import pytest

from seqrec_cli.bench import export
from seqrec_cli.bench.document import Document, ResultTable

TEXT = "<b>a_b</b> | $5 & \\x{ *50%*"
DOCUMENT = Document(
    title=TEXT,
    summary=TEXT,
    tables=[ResultTable(TEXT, ["Model", "HR@10"], [[TEXT, "0.5 ± 0.1"]], frozenset({(0, 1)}))],
    notes=[TEXT],
    data={},
    records=[{"model": "a"}, {"model": 'b, "c"', "p": 0.25}],
    draw=lambda: {TEXT: b"<svg/>"},
)


def test_markdown_keeps_text_as_text():
    row = r"| \<b\>a_b\</b\> \| \$5 \& \\x{ \*50%\* | **0.5 ± 0.1** |"
    assert f"| Model | HR@10 |\n| :-- | --: |\n{row}\n" in export.as_markdown(DOCUMENT)


def test_latex_keeps_text_as_text():
    cell = r"\textless{}b\textgreater{}a\_b\textless{}/b\textgreater{} \textbar{} \$5 \& "
    cell += r"\textbackslash{}x\{ *50\%*"
    latex = export.as_latex(DOCUMENT)
    assert rf"{cell} & \textbf{{0.5 $\pm$ 0.1}} \\" in latex
    assert latex.count(cell) == 4


def test_html_keeps_text_as_text_and_loads_nothing():
    texts, links = [], []

    class Reader(HTMLParser):
        def handle_data(self, data):
            texts.append(data)

        def handle_starttag(self, tag, attributes):
            links.extend(value for name, value in attributes if name in ("src", "href"))

    Reader().feed(export.as_html(DOCUMENT))
    assert "".join(texts).count(TEXT) == 7
    assert links == ["data:image/svg+xml;base64,PHN2Zy8+"]


def test_csv_has_every_column():
    rows = list(csv.reader(io.StringIO(export.as_csv(DOCUMENT))))
    assert rows == [["model", "p"], ["a", ""], ['b, "c"', "0.25"]]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "results.md"
    path.write_text("old")

    def fill_disk(self, text, **options):
        self.write_bytes(text[:5].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_disk)
    with pytest.raises(OSError):
        export.write(DOCUMENT, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
