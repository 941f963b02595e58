"""What the page may ask for, below the secret part of the link."""

from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request, send_file, send_from_directory
from PIL import Image
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from slidemix.core.errors import SlidemixError
from slidemix.inference.explanations.slide_view import SlideView
from slidemix.learners.spec import MAIN
from slidemix.runs.results import case_page
from slidemix.runs.reviews import Reviews, Subject
from slidemix.viewer import images
from slidemix.viewer.cases import Cases
from slidemix.viewer.content import describe_case
from slidemix.viewer.export import workbook
from slidemix.viewer.images import drawing_of, outlines
from slidemix.viewer.listing import describe_list, describe_prediction
from slidemix.viewer.queues import cases_to_label, instances_to_label
from slidemix.viewer.similar import Searches
from slidemix.viewer.verdicts import Change, save_review

CARD_PX = 320
LARGEST_REQUEST = 2**20
# Named here because Windows can map .js to a type that browsers refuse to run.
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
CASE_PAGE_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def make_app(cases: Cases, pyramids: images.Pyramids, searches: Searches) -> Flask:
    """Return the web application that serves the page, the cases, their images and the verdicts."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST

    @app.url_value_preprocessor
    def refuse_what_is_not_there(_: str | None, values: dict[str, Any] | None) -> None:
        if not values or "case" not in values:
            return
        if values["case"] >= len(cases.listed):
            abort(404)
        if _input_name() != MAIN and _input_name() not in cases.sources(values["case"]):
            abort(404)
        if "slide" in values and values["slide"] >= len(cases.layout(values["case"], _input_name()).views):
            abort(404)
        if "instance" in values and values["instance"] >= len(cases.layout(values["case"], _input_name()).instances):
            abort(404)

    for kind, status in ((SlidemixError, 409), (OSError, 507), (ValidationError, 400), (HTTPException, None)):
        app.register_error_handler(kind, _refusal(status))
    _add_files(app)
    _add_cases(app, cases, searches)
    _add_images(app, cases, pyramids)
    _add_verdicts(app, cases)
    return app


def _input_name() -> str:
    return request.args.get("source", MAIN)


def _refusal(status: int | None) -> Callable[[Any], tuple[dict[str, str], int]]:
    return lambda error: ({"refusal": str(error)}, status or error.code)


def _add_files(app: Flask) -> None:
    folders = {"page": files("slidemix.viewer") / "page", "leaflet": files("xstatic.pkg.leaflet") / "data"}

    @app.get("/", defaults={"folder": "page", "name": "viewer.html"})
    @app.get("/<any(page, leaflet):folder>/<name>")
    def file(folder: str, name: str) -> Response:
        return send_from_directory(str(folders[folder]), name, mimetype=TYPES.get(Path(name).suffix))


def _add_cases(app: Flask, cases: Cases, searches: Searches) -> None:
    @app.get("/cases")
    def listing() -> dict[str, Any]:
        cases.take_arrivals()
        return describe_list(cases, request.args.get("since", -1, int))

    @app.get("/cases/<int:case>")
    def one_case(case: int) -> dict[str, Any]:
        cases.refuse_if_replaced()
        cases.look_again()
        return describe_case(cases, case, _input_name())

    @app.get("/cases/<int:case>/instances/<int:instance>/similar")
    def similar_tiles(case: int, instance: int) -> dict[str, Any]:
        similar = searches.of(_input_name())
        if not similar.is_ready():
            return {"done": similar.done, "total": len(cases.listed)}
        matches = [_card(cases, match.case, match.row) for match in similar.search(case, instance)]
        return {"matches": matches, "unreadable": len(similar.unreadable)}

    @app.get("/cases/<int:case>/names")
    def instance_names(case: int) -> list[tuple[str, list[str]]]:
        return cases.instance_names(case)

    @app.get("/cases/<int:case>/page")
    def page(case: int) -> Response:
        path = case_page(cases.folder, cases.listed[case].id)
        response = send_file(path, TYPES[".html"]) if path.exists() else abort(404)
        response.headers["Content-Security-Policy"] = CASE_PAGE_POLICY
        return response

    @app.get("/cases-to-label")
    def case_queue() -> list[str]:
        labelled = Reviews(cases.folder).labelled()
        return cases_to_label(cases.folder, cases.tasks, [c for c in cases.present if Subject(c.id) not in labelled])

    @app.get("/instances-to-label")
    def instance_queue() -> list[dict[str, Any]]:
        if not cases.types:
            abort(404)
        numbers = {case.id: number for number, case in enumerate(cases.listed)}
        return [
            _card(cases, numbers[one.id], one.row) | {"predicted": one.predicted, "probability": one.probability}
            for one in instances_to_label(cases.folder, Reviews(cases.folder).labelled())
            if one.id in numbers
        ]


def _card(cases: Cases, number: int, row: int) -> dict[str, Any]:
    layout = cases.layout(number, _input_name())
    view, name = layout.view_of(row), layout.instances["source"].iloc[row]
    return {"case": number, "row": row, "pixels": bool(view.slide or view.cells) and not view.cell_fault(name)}


def _add_images(app: Flask, cases: Cases, pyramids: images.Pyramids) -> None:
    def view(case: int, slide: int) -> SlideView:
        return cases.layout(case, _input_name()).views[slide]

    @app.get("/cases/<int:case>/slides/<int:slide>/thumbnail.jpg")
    def thumbnail(case: int, slide: int) -> Response:
        return _image(view(case, slide).thumbnail(), "jpeg")

    @app.get("/cases/<int:case>/slides/<int:slide>/mask.png")
    def mask(case: int, slide: int) -> Response:
        return _image(images.mask(view(case, slide)), "png")

    @app.get("/cases/<int:case>/slides/<int:slide>/regions")
    def regions(case: int, slide: int) -> list[dict[str, Any]]:
        return outlines(drawing_of(cases, case, view(case, slide)) or abort(404))

    @app.get("/cases/<int:case>/slides/<int:slide>/<int:level>/<int:column>/<int:row>.jpg")
    def tile(case: int, slide: int, level: int, column: int, row: int) -> Response:
        return _image(pyramids.tile(view(case, slide), level, column, row), "jpeg")

    @app.get("/cases/<int:case>/instances/<int:instance>.jpg")
    def card(case: int, instance: int) -> Response:
        if picture := cases.layout(case, _input_name()).pictures([instance]).get(instance):
            picture.thumbnail((CARD_PX, CARD_PX))
        return _image(picture, "jpeg")

    @app.get("/cases/<int:case>/instances/<int:instance>.png")
    def whole(case: int, instance: int) -> Response:
        return _image(cases.layout(case, _input_name()).pictures([instance], in_field=True).get(instance), "png")


def _image(picture: Image.Image | None, file_format: str) -> Response:
    if picture is None:
        abort(404)
    encoded = BytesIO()
    picture.save(encoded, file_format, quality=90, compress_level=1)
    return Response(encoded.getvalue(), mimetype=f"image/{file_format}")


def _add_verdicts(app: Flask, cases: Cases) -> None:
    def described(reviews: Reviews, subjects: Iterable[Subject]) -> list[dict[str, Any]]:
        disputed = reviews.disagreements()
        return [
            review.model_dump(exclude={"receipt"}) | {"isDisputed": subject in disputed}
            for subject in subjects
            for review in reviews.current.get(subject, [])
        ]

    @app.get("/verdicts")
    def all_reviews() -> list[dict[str, Any]]:
        return described(reviews := Reviews(cases.folder), reviews.current)

    def save(id: str, prediction: str, values: Mapping[str, str]) -> list[dict[str, Any]]:
        """Save the change, and return everyone's reviews of its subject."""
        change = Change.model_validate(request.get_json())
        known = {column: values.get(column, "") for column in change.now.labels}
        if change.instance and cases.types:
            known = dict.fromkeys(known, cases.types.given(*change.subject(id)))
        save_review(cases.folder, id, prediction, change, known)
        return described(Reviews(cases.folder), [change.subject(id)])

    @app.post("/cases/<int:case>/verdict")
    def save_verdict(case: int) -> list[dict[str, Any]]:
        listed = cases.listed[case]
        return save(listed.id, describe_prediction(cases, listed, {})["called"], listed.values)

    @app.post("/unlisted/verdict")
    def save_late_verdict() -> list[dict[str, Any]]:
        """An edit can wait in a browser while its case leaves the results."""
        return save(request.args["id"], "", {})

    @app.get("/verdicts.xlsx")
    def export() -> Response:
        return Response(workbook(cases), mimetype=XLSX, headers={"Content-Disposition": "attachment"})
