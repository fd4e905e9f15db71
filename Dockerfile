ARG BASE_IMAGE=python:3.13-slim
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

# Debian keeps one version of a package, so a pin would break the build at its next fix.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ffmpeg \
    && rm -rf /var/lib/apt/lists/*

COPY requirements/runtime.txt /opt/oloproof/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --require-hashes -r /opt/oloproof/requirements.txt

COPY pyproject.toml README.md entrypoint.py /opt/oloproof/
COPY oloproof /opt/oloproof/oloproof
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps --no-build-isolation /opt/oloproof

ENV PATH=/opt/venv/bin:$PATH OLOPROOF_IN_CONTAINER=1
# Exec form: a shell would drop the inputs whose names have hyphens, and keep the signals.
ENTRYPOINT ["/opt/venv/bin/python", "-I", "/opt/oloproof/entrypoint.py"]
