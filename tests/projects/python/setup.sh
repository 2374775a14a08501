#!/bin/sh
set -e
python3 -m venv .venv
.venv/bin/pip install --cert ca.pem --no-index --find-links https://mirror.example.com/wheels.html pg8000
.venv/bin/python notes.py migrate
