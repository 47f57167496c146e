import os

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
# PGHOST, PGPORT, PGUSER and PGPASSWORD say where the server is.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ.get("SHOP_DB", "shop")}
}
