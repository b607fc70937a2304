from service.pages.report import report_page as report_page
