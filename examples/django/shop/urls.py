from django.http import HttpRequest, HttpResponse
from django.urls import path

from shop.models import Product


def products(request: HttpRequest) -> HttpResponse:
    return HttpResponse(", ".join(Product.objects.values_list("name", flat=True)))


urlpatterns = [path("", products)]
