# Untested: written without a Docker engine at hand.
FROM python:3.11-slim

# libgomp is for the local engine.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /src/
COPY src /src/src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src

# Records and downloaded models live under the home folder, and headstart.toml is read from it.
RUN useradd --create-home headstart
USER headstart
WORKDIR /home/headstart
VOLUME /home/headstart

EXPOSE 8787
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8787/health')"]
ENTRYPOINT ["headstart"]
CMD ["serve", "--host", "0.0.0.0"]
