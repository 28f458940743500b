# The SDK is not on PyPI, so it comes from a checkout of streamlet-sidecar:
#   docker build --build-context sdk=PATH/TO/CHECKOUT -t PROJECT_NAME-pricer .
# Without that option this stage stays empty, and the build stops at pip.
FROM scratch AS sdk

FROM python:3.12-bookworm AS build
RUN --mount=from=sdk,target=/sdk,rw python -m venv /venv && /venv/bin/pip install /sdk

FROM python:3.12-slim-bookworm
COPY --from=build /venv /venv
WORKDIR /app
COPY *.py ./
ENV PYTHONUNBUFFERED=1
USER 65532:65532
CMD ["/venv/bin/python", "pricer.py"]
