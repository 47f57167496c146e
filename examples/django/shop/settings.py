import os
from typing import Any
from urllib.parse import unquote, urlsplit

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"

# Most projects leave this to dj-database-url or django-environ.
url = urlsplit(os.environ["DATABASE_URL"])
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path[1:],
        "USER": unquote(url.username or ""),
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname or "",
        "PORT": url.port or "",
    }
}

# Under runlock, `manage.py test --keepdb` uses the copy, which is already migrated.
if DATABASES["default"]["NAME"].startswith("runlock_"):
    DATABASES["default"]["TEST"] = {"NAME": DATABASES["default"]["NAME"]}
