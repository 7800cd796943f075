"""The service. A request goes from `api/` through `service/` to `store/`, and its job on to `worker/`."""
