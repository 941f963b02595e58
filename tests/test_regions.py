"""Drawn regions: reading the files, and choosing tiles by them."""

import json

import pytest
import shapely

from slidemix.errors import InputError
from slidemix.slides.regions import read_regions

from generated import feature, qupath

TUMOUR = shapely.box(100, 100, 500, 400).difference(shapely.box(200, 200, 300, 300)).union(shapely.box(700, 0, 800, 50))
STROMA = shapely.box(0, 500, 300, 600)


def vertices(tag, points):
    return "".join(f'<{tag} Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points))


def test_qupath_counts_from_the_bounds(tmp_path):
    moved = shapely.transform(TUMOUR, lambda points: points - (40, 70))
    cell, point = feature(STROMA, "Tumor", objectType="cell"), feature(shapely.Point(1, 1), "Mitosis")
    path = qupath(tmp_path / "s.geojson", feature(moved, "Tumor"), cell, point, feature(STROMA))
    read = read_regions(path, (40, 70))
    assert read.keys() == {"Tumor", "Unclassified"} and read["Tumor"].equals(TUMOUR)
    path.write_text(json.dumps([feature(STROMA, classification="Rąk")], ensure_ascii=False), encoding="utf-8-sig")
    assert read_regions(path)["Rąk"].equals(STROMA)


def test_asap(tmp_path):
    drawn = [
        ("Rectangle", "Stroma", [("0,0", 500), (300, 500), (300, 600), (0, "600,0")]),
        ("Polygon", "None", [(0, 0), (10, 10), (10, 0), (0, 10)]),  # crosses itself
        ("PointSet", "Cells", [(0, 0), (9, 0), (9, 9)]),
    ]
    body = "".join(
        f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>{vertices("Coordinate", points)}</Coordinates>'
        "</Annotation>"
        for kind, group, points in drawn
    )
    (path := tmp_path / "s.xml").write_text(f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>")
    read = read_regions(path, (40, 70))
    assert read.keys() == {"Stroma", "Unclassified"}
    assert read["Stroma"].equals(STROMA) and read["Unclassified"].area == 50


def test_imagescope(tmp_path):
    def region(points, kind=0, negative=0, text=""):
        about = f'Type="{kind}" NegativeROA="{negative}" Text="{text}"'
        return f"<Region {about}><Vertices>{vertices('Vertex', points)}</Vertices></Region>"

    tumour = region(shapely.box(100, 100, 500, 400).exterior.coords) + region([(700, 0), (800, 50)], 1)
    tumour += region(shapely.box(200, 200, 300, 300).exterior.coords, negative=1) + region([(0, 0), (9, 9)], 4)
    (path := tmp_path / "s.xml").write_text(
        f'<Annotations><Annotation Name="Tumor"><Regions>{tumour}</Regions></Annotation><Annotation Name=""><Regions>'
        f"{region([(0, 0), (200, 100)], 2, text='Fat')}</Regions></Annotation></Annotations>"
    )
    read = read_regions(path, (40, 70))
    assert read["Tumor"].equals(TUMOUR) and read["Fat"].area == pytest.approx(3.1416 * 100 * 50, rel=0.01)


@pytest.mark.parametrize(
    ("name", "content"),
    [("s.json", "{"), ("s.json", "[1]"), ("s.json", '{"a": 1}'), ("s.xml", "<a/>"), ("s.xml", "<Annotations>")],
)
def test_other_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name} cannot be read as QuPath"):
        read_regions(tmp_path / name)
