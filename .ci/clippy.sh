#!/bin/sh
# Cargo's compiler for the workspace's own crates: it lints each as it builds it, and fails on a warning.
exec clippy-driver "$@" --deny warnings
