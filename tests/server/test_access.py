"""Hosts, origins and keys."""

import pytest
from served import CHAT, in_a_thread
from starlette.datastructures import Headers

import onnx_wgpu as ow
from onnx_wgpu.server.access import Access
from onnx_wgpu.server.errors import ApiError

PAGE, KEY = "http://localhost:3000", {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def plain():
    with in_a_thread(None) as served:
        yield served.http


@pytest.fixture(scope="module")
def keyed():
    with in_a_thread(None, key="secret", origins=["http://LOCALHOST:3000/"]) as served:
        yield served.http


@pytest.mark.parametrize("host", ["localhost", "LocalHost:9000", "127.0.0.1:1", "[::1]:8000"])
def test_its_own_names(plain, host):
    assert plain.get("/v1/models", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host",
    ["a.example", "localhost.a.example", "127.0.0.1.example", "a@localhost", "127a0a0a1", ""],
)
def test_a_foreign_host(plain, keyed, host):
    for http, route in (plain, "/health"), (keyed, "/v1/models"):
        response = http.get(route, headers={"Host": host, **KEY})
        assert (response.status_code, response.json()["error"]["code"]) == (403, "foreign_host")


@pytest.mark.parametrize("origin", ["null", "", "http://localhost:3001", f"{PAGE}.example"])
def test_a_foreign_origin(plain, keyed, origin):
    headers = {"Origin": origin, "Access-Control-Request-Method": "POST", **KEY}
    for http, method in (plain, "POST"), (keyed, "POST"), (keyed, "OPTIONS"):
        response = http.request(method, CHAT, headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (403, "foreign_origin")
        assert "access-control-allow-origin" not in response.headers


def test_a_named_page_may_ask_and_read_its_errors(keyed):
    asks = {"Method": "POST", "Headers": "authorization, x-stainless-os"}
    asks = {f"Access-Control-Request-{name}": value for name, value in asks.items()}
    responses = [
        keyed.options(CHAT, headers={"Origin": PAGE, **asks}),
        keyed.get("/v1/models", headers={"Origin": PAGE, **KEY}),
        keyed.get("/v1/models", headers={"Origin": PAGE}),
        keyed.post(CHAT, headers={"Origin": PAGE, **KEY}),
    ]
    assert [response.status_code for response in responses] == [200, 200, 401, 400]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {PAGE}
    assert "x-stainless-os" in responses[0].headers["access-control-allow-headers"]


@pytest.mark.parametrize(
    "given", [b"Bearer secre", b"Bearer secrets", b"Basic secret", b"Bearer \xe9"]
)
def test_a_wrong_key(keyed, given):
    for route in "/v1/models", CHAT, "/other":
        response = keyed.get(route, headers={"Authorization": given})
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


def test_only_health_needs_no_key(keyed):
    assert [keyed.get(route).status_code for route in ("/health", "/v1/models")] == [200, 401]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"host": "0.0.0.0"}, "needs --api-key"),
        ({"host": "::"}, "needs --api-key"),
        ({"host": "192.0.2.1"}, "needs --api-key"),
        ({"host": "0.0.0.0", "key": ""}, "--api-key takes"),
        ({"host": "a" * 99}, "no address"),
        ({"host": "127.0.0.1", "origins": ["*"]}, "needs --api-key"),
        ({"host": "127.0.0.1", "origins": ["null"]}, "an origin like"),
        ({"host": "127.0.0.1", "origins": [f"{PAGE}/chat"]}, "an origin like"),
    ],
)
def test_settings_that_are_refused(settings, reason):
    with pytest.raises(ow.InvalidArgumentError, match=reason):
        Access(**settings)


def test_on_another_address_the_key_takes_the_place_of_the_host():
    access, headers = (
        Access("0.0.0.0", "secret", ["*"]),
        Headers({"host": "a.example", "origin": PAGE}),
    )
    access.check_source(headers)
    with pytest.raises(ApiError) as raised:
        access.check_key(headers)
    assert raised.value.status == 401
