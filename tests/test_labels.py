import pytest

from audiobayes.audio.labels import read_spans

FORMS = {
    "clean": b"0.5\t3.2\tone\n4\t5.75\ttwo\n",
    "Windows": b"\xef\xbb\xbf0.5\t3.2\tone\r\n\r\n4\t5.75\ttwo\r\n\t\t\r\n",
    "decimal commas": b"0,5\t3,2\tcaf\xe9\r4,0\t5,75\t",
    "overlapping": b"4 5.75\n0.5 2 a long name\n1.5 3.2\n1 1.2\n",
    "frequency ranges and points": b"0.5\t3.2\tone\n\\\t100.0\t4000.0\n3.6\t3.6\ta point\n4\t5.75\ttwo\n",
    "commas": b'start,end,label\n0.5,3.2,"well; yes, no"\n4,5.75,2\n,,\n',
    "semicolons": b"sep=;\nInterview 3, day 2;;\n;;\nAnfang;Ende;Name\n0,5;3,2;a, b\n4;5,75;\n",
    "quoted decimal commas": b'"0,5","3,2","one"\n"4","5,75","two"\n',
    "a title": b"2024 interview,,\n0.5, 3.2, one\n4, 5.75, two\n",
    "an unknown header": b"alku\tloppu\n0.5\t3.2\n4\t5.75\n",
    "other columns": b"#,Name,End Time (s),Start Time (s)\n1,one,3.2,0.5\n2,two,5.75,4\n",
    "a row of units": b"start,end\ns,s\n0.5,3.2\n4,5.75\n",
    "names with line ends and tabs": b'0.5,3.2,"one\nand ""more""\nlines"\n4,5.75,a\tb\n',
    "an index": b",start,end\n0,0.5,3.2\n1,4,5.75\n",
    "durations": b"onset\tduration\n0.5\t2.7\n4\t1.75\n",
    "clock times": b"0:00.5;0:03.2\n00:00:04,000;00:00:05,750\n",
    "an empty first column": b";0.5;3.2\n;4;5.75\n",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_label_files_read_like_a_clean_one(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    assert read_spans(tmp_path / "labels.txt") == [(0.5, 3.2), (4, 5.75)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0\t1\n3\t2\n", "line 2"),
        (b"1 234.5\t1 240\n", "line 1"),
        (b"\n", "no label"),
        (b"0.5;3.2x\n4;5\n", "line 1"),
        (b"O.5\t3.2\n4\t5\n", "line 1"),
        (b"0.5\t\tone\n4\t5\n", "line 1"),
        (b"0.5,,one\n4,5,two\n", "line 1"),
        (b"0\t1\nlater\t5\n", "line 2"),
        (b"0,5,3,2,one\n", "decimal"),
        (b"start_ms,end_ms\n500,3200\n", "in seconds, not in ms"),
        (b"start,end\nms,ms\n500,3200\n", "not in ms"),
        (b"nro;alku;loppu\n1;2;3\n", "head their columns"),
        ("0.5\t3.2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_label_is_named(tmp_path, content, cause):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_spans(tmp_path / "labels.txt")
