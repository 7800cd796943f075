"""The models that travel over HTTP, for the API and the SDK alike."""
