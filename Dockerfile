# Any base with Python 3.11 or later, its venv module and certificate authorities will do.
ARG BASE=python:3.12-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY crds crds
COPY examples examples
COPY operator operator
RUN python -m venv /installer \
    && python -m venv --without-pip /opt/rollcall \
    && /installer/bin/pip --python /opt/rollcall/bin/python install \
        --no-cache-dir --no-compile --constraint constraints.txt .
# Rollcall uses the Kubernetes client only to log in, so its class for each API can go. Of AWS's
# services it calls Cloud Map, and those that give out credentials.
RUN cd /opt/rollcall/lib/python3*/site-packages \
    && rm kubernetes/client/api/*_api.py kubernetes/client/models/v[0-9]*.py \
        kubernetes/aio/client/api/*_api.py kubernetes/aio/client/models/v[0-9]*.py \
    && find botocore/data -mindepth 1 -maxdepth 1 -type d \
        ! -name servicediscovery ! -name sts ! -name 'sso*' ! -name signin -exec rm -r {} +
# A read-only root could not keep bytecode later. This kind stays valid whatever the files' times.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/rollcall/lib

FROM $BASE
COPY --from=build /opt/rollcall /opt/rollcall
ENV PATH=/opt/rollcall/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["rollcall"]
CMD ["run"]
