# Build from the root of the repository, which holds the library.
FROM python:3.12-slim
COPY pyproject.toml setup.cfg setup.py README.md /library/
COPY resilient_watch /library/resilient_watch
RUN pip install --no-cache-dir /library
COPY examples/guitars/guitar_operator.py examples/guitars/probes.py /app/
USER 65532
CMD ["python", "/app/guitar_operator.py"]
