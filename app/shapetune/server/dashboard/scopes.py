"""What each of the dashboard's actions needs of a token: the same as the API's route for it."""

from shapetune.server.api.access import scope_needed

NEEDED = {
    "tune": scope_needed("POST", "/v1/tune"),
    "cancel": scope_needed("DELETE", "/v1/jobs/{job}"),
    "cancel_sweep": scope_needed("DELETE", "/v1/sweeps/{sweep}"),
    "retune": scope_needed("POST", "/v1/sweeps"),
    "pin": scope_needed("PUT", "/v1/winners/{set}/{key}/pin"),
    "unpin": scope_needed("DELETE", "/v1/winners/{set}/{key}/pin"),
    "invalidate": scope_needed("DELETE", "/v1/winners/{set}"),
    "rollback": scope_needed("POST", "/v1/sets/{name}/rollback"),
}
