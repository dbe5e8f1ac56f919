FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY crds crds
COPY examples examples
COPY operator operator
# pip compiles the bytecode now, which a read-only root could not do later.
RUN python -m venv /opt/rollcall \
    && /opt/rollcall/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.12-slim
COPY --from=build /opt/rollcall /opt/rollcall
ENV PATH=/opt/rollcall/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["rollcall"]
CMD ["run"]
