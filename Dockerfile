ARG BASE_IMAGE=python:3.13-slim
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

# `lean` fetches ffmpeg and Parquet support when a suite needs them. `full` has them already.
ARG VARIANT=lean
ENV PATH=/opt/venv/bin:/usr/local/bin:$PATH OLOPROOF_IN_CONTAINER=1
COPY . /opt/oloproof
RUN sh /opt/oloproof/container/build "$VARIANT"

# Exec form: a shell would drop the inputs whose names have hyphens, and keep the signals.
ENTRYPOINT ["/opt/venv/bin/python", "-I", "/opt/oloproof/entrypoint.py"]
