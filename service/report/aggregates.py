from service.pages.report import aggregate as aggregate
