FROM python:3.11.14-bookworm AS build
# It always has the store. For an image without tracing: --build-arg EXTRAS=
# For Amazon MSK or Google Managed Kafka: --build-arg EXTRAS=otel,msk or EXTRAS=otel,gcp
ARG EXTRAS=otel
WORKDIR /build
COPY constraints.txt pyproject.toml setup.py README.md ./
COPY proto proto
COPY sidecar sidecar
RUN python -m venv /build/tools \
 && /build/tools/bin/pip install --no-cache-dir --constraint constraints.txt setuptools Cython \
 && /build/tools/bin/pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir dist . \
 && python -m venv --without-pip /opt/sidecar \
 && /build/tools/bin/pip --python /opt/sidecar/bin/python install --no-cache-dir \
      --constraint constraints.txt "$(echo dist/*.whl)[state${EXTRAS:+,$EXTRAS}]"
# A module that fails to compile is only a warning to pip.
RUN /opt/sidecar/bin/python -I -c "from sidecar.sdk._compiled import COMPILED; assert COMPILED"

# Slim rather than distroless, because probes run sh, test, stat, date and sleep.
FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/sidecar /opt/sidecar
ENV PATH=/opt/sidecar/bin:$PATH PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 2050
CMD ["sidecar"]
