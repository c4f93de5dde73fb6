// The header is C++ too, and an exception ends only the call.
#include <sdrad.h>

#include <iostream>
#include <stdexcept>
#include <string>

int main()
{
    sdrad_options options{};
    sdrad_domain *domain;
    sdrad_domain_new(&options, &domain);
    auto parse = [](void *text) -> intptr_t { return std::stoi(*static_cast<std::string *>(text)); };
    for (std::string text : {"12", "twelve", "13"}) {
        intptr_t number = 0;
        std::cout << sdrad_status_name(sdrad_call(domain, parse, &text, &number)) << ' ';
        std::cout << number << '\n';
    }
    return std::string(sdrad_error_message()).find("invalid_argument") == std::string::npos;
}
