/* Runs on the host and inside a domain. */
#include "bytes.h"

#include <libxml/parser.h>
#include <libxml/tree.h>
#include <pthread.h>

static xmlDocPtr parse(const char *text, int size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, xmlInitParser);
    return xmlReadMemory(text, size, NULL, NULL, XML_PARSE_NONET | XML_PARSE_NOERROR);
}

/* Returns no data if the document is malformed. */
struct bytes shim_xml_to_utf8(const char *text, int size) {
    xmlChar *data = NULL;
    int length = 0;
    xmlDocPtr document = parse(text, size);
    if (document)
        xmlDocDumpMemoryEnc(document, &data, &length, "UTF-8");
    xmlFreeDoc(document);
    return (struct bytes){data, length};
}

/* Parses a document, and makes `node` a child of its root. */
void shim_xml_adopt(const char *text, int size, xmlNodePtr node) {
    xmlDocPtr document = parse(text, size);
    xmlAddChild(xmlDocGetRootElement(document), node);
}
