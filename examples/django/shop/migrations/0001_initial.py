from django.db import migrations, models


class Migration(migrations.Migration):
    operations = [  # noqa: RUF012
        migrations.CreateModel(
            "Product", [("id", models.AutoField(primary_key=True)), ("name", models.TextField())]
        )
    ]
