"""The dashboard's pages."""

from fastapi import APIRouter

from shapetune.api.parts import Parts


def make_router(parts: Parts) -> APIRouter:
    return APIRouter()
