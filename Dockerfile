# One image serves the workers, the producer, the rates service and Flower.
FROM python:3.11-slim-bookworm

COPY pyproject.toml README.md LICENSE /opt/callyard/
COPY src /opt/callyard/src
# The import fails the build if the base image lacks libseccomp, which the sandbox needs.
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir "/opt/callyard[flower]" "httpx>=0.28" \
    && /opt/venv/bin/python -c "import pyseccomp"
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1

# The apps come last, so that editing a tool installs nothing again.
WORKDIR /app
COPY workers /app/workers
COPY producer /app/producer
RUN chmod -R a+rX /app

# Debian's "nobody", by number so that an orchestrator can see that it is not root.
USER 65534:65534
CMD ["callyard", "worker", "workers.tools:tools"]
