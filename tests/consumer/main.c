/* Runs on the host: a C program that uses the consumer as a shared library. */
void consumer_main(void);

int main(void) {
    consumer_main();
}
