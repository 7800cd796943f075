"""The look-up benchmark's peer: plain FastAPI routes over an ORM query, on the same database and server."""

import os
from typing import Annotated

import sqlalchemy as sa
from fastapi import FastAPI, Header, HTTPException
from sqlalchemy.orm import Session

from shapetune.protocol import messages
from shapetune.server.store.models import WinnerRow

app = FastAPI()
engine = sa.create_engine(os.environ["DATABASE"], pool_size=40)
VERSION, DEVICE, TOKEN = (os.environ[name] for name in ("VERSION", "DEVICE", "TOKEN"))


def find(key, authorization):
    if authorization != f"Bearer {TOKEN}":
        raise HTTPException(401)
    with Session(engine) as session:
        row = session.get(WinnerRow, (VERSION, DEVICE, key))
    if row is None:
        raise HTTPException(404)
    address = {"version": VERSION, "device": DEVICE, "key": key, "job": row.job, "cache": "warm"}
    return address | {"winner": row.ranking[0], "ranking": row.ranking, "timed_at": row.problem}


@app.get("/v1/winners/{name}/{key}", response_model=messages.Ranking)
def winner(name: str, key: str, authorization: Annotated[str, Header()]):
    return find(key, authorization) | {"set": name}


@app.post("/v1/tune", response_model=messages.Job)
def tune(request: messages.TuneRequest, authorization: Annotated[str, Header()]):
    key = f"N={request.inputs['x'].shape[0]}"
    return find(key, authorization) | {"set": request.set, "status": "done", "cached": True}
