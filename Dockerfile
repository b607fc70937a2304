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
    MPLCONFIGDIR=/var/cache/glm/matplotlib \
    GLM_HOST=0.0.0.0 \
    GLM_PORT=8000 \
    GLM_DATA_DIR=/data
RUN /usr/sbin/useradd --uid 10001 --create-home glm \
    && install -d -o glm -g glm -m 700 /data /var/cache/glm
USER 10001:10001
WORKDIR /home/glm
# Compiled in this stage because the cache is tied to the files' times. It stays writable for other processors.
RUN python -c "import glm_engine, matplotlib.font_manager; glm_engine.warm_up()"
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import os, urllib.request as u; u.urlopen('http://127.0.0.1:%s/health/ready' % os.environ['GLM_PORT'])"]
CMD ["glm-service", "serve"]
