FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/mantlet && /opt/mantlet/bin/pip install --no-cache-dir "/source[postgres]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home mantlet
COPY --from=build /opt/mantlet /opt/mantlet
ENV PATH=/opt/mantlet/bin:$PATH
USER 10001:10001
WORKDIR /home/mantlet
EXPOSE 8000
# No shell stands in between, so SIGTERM reaches Mantlet.
ENTRYPOINT ["mantlet"]
CMD ["serve", "-c", "/etc/mantlet/mantlet.toml", "--host", "0.0.0.0", "--port", "8000"]
