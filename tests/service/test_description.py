"""`/openapi.json` tells the truth."""

import pytest
from jsonschema import validate
from serving import ADMIN, in_process

PATH_IDS = {"user": "ana", "item": 7, "arm": "a"}


@pytest.mark.parametrize("which", ["model", "bandit_model"])
def test_every_example_is_accepted_and_every_reply_is_as_described(which, request, tmp_path):
    with in_process(request.getfixturevalue(which), tmp_path / "db", api_key="app") as client:
        found = client.get("/openapi.json").json()
        shapes = found["components"]["schemas"]
        assert found["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
        for path, methods in found["paths"].items():
            for method, route in sorted(methods.items(), key=lambda own: own[0] != "post"):
                body, url = None, path.format(**PATH_IDS)
                if asked := route.get("requestBody"):
                    shape = asked["content"]["application/json"]["schema"]
                    name = shape.get("anyOf", [shape])[0]["$ref"].rpartition("/")[2]
                    (body,) = shapes[name]["examples"]
                is_open = client.request(method, url, json=body).status_code != 401
                assert is_open == (route.get("security") == [])
                reply = client.request(method, url, json=body, headers=ADMIN)
                assert reply.status_code == 200, (url, reply.text)
                if described := route["responses"]["200"]["content"].get("application/json"):
                    assert described["schema"]
                    validate(reply.json(), {**described["schema"], **found})


def test_errors_name_their_cause(model, tmp_path):
    form = {"content-type": "application/x-www-form-urlencoded", **ADMIN}
    with in_process(model, tmp_path / "db", api_key="app") as client:
        for route in ("recommend", "refit"):
            error = client.post(f"/v1/{route}", content="{}", headers=form).json()["error"]
            assert "Content-Type is application/x-www-form-urlencoded" in error
        assert "window" in client.get("/v1/report?window=year", headers=ADMIN).json()["error"]
        assert "wrong" in client.get("/v1/report", headers={"x-api-key": "guess"}).json()["error"]
