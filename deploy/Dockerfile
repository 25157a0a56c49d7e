# From the repository's root: docker build -f deploy/Dockerfile -t octstream .
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY octstream octstream
COPY profiles profiles
RUN python -m venv /opt/octstream && /opt/octstream/bin/pip install --no-cache-dir .

FROM python:3.14-slim
COPY --from=build /opt/octstream /opt/octstream
RUN useradd --uid 10001 --user-group --no-create-home octstream \
    && install -d -o octstream -g octstream -m 0750 /scans /cache
USER 10001:10001
# The kernels are compiled for the processor at the first start, and kept in /cache.
ENV PATH=/opt/octstream/bin:$PATH NUMBA_CACHE_DIR=/cache OCTSTREAM_STORE=/scans
VOLUME ["/scans", "/cache"]
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8750/healthz', timeout=4)"]
ENTRYPOINT ["octstream"]
CMD ["serve"]
