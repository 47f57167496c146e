# A service must have no `container_name`, which would be the same on every slot.
services:
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: test
    ports:
      - "127.0.0.1:${DB_PORT:-5432}:5432"
    healthcheck:
      test: pg_isready -h 127.0.0.1
      interval: 1s
      # A new database can take many seconds to start on a busy machine.
      retries: 60
