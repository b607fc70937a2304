# Any Debian-like image with Python 3.11 or later and its venv module will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
ARG EXTRAS=all
RUN python3 -m venv /opt/glm
COPY pyproject.toml README.md /source/
COPY glm_engine /source/glm_engine
COPY service /source/service
RUN /opt/glm/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/glm /opt/glm
ENV PATH=/opt/glm/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/var/cache/glm \
    GLM_HOST=0.0.0.0 \
    GLM_DATA_DIR=/data
# Docker and OpenShift put a user whom they do not know into group 0.
RUN /usr/sbin/useradd --uid 10001 --create-home glm \
    && install -d -o glm -g glm -m 700 /var/cache/glm \
    && install -d -o glm -g 0 -m 770 /data
USER 10001:10001
# Compiled in this stage because the cache is tied to the files' times. It stays writable for other processors.
RUN python -c "import glm_engine, matplotlib.font_manager; glm_engine.warm_up()"
VOLUME /data
EXPOSE 8000
# GLM_PORT may be a Service's tcp://… link, and http_proxy must not capture the call.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import httpx, os; port = os.getenv('GLM_PORT', ''); httpx.get(f'http://127.0.0.1:{port if port.isdigit() else 8000}/health/ready', trust_env=False).raise_for_status()"]
CMD ["glm-service", "serve"]
